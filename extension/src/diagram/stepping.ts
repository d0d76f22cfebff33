/** Steps through a run in the diagram. Each step lights a wire, and sends its value along it. */

import type { ExplorerContext } from "../context";
import type { StepData } from "../protocol";
import { Stepper } from "../structure/stepper";
import { Marker } from "./marker";
import type { Part } from "./picture";
import type { Stage } from "./stage";

export class Stepping {
  readonly element: HTMLElement;
  private readonly stepper: Stepper;
  private readonly marker: Marker;
  /** The step that is shown, and the id of its request's node. */
  private shown?: { step: StepData; node: string };

  /** `onStep` must get the step's request drawn, and then call `show`. */
  constructor(
    explorer: ExplorerContext,
    private readonly stage: Stage,
    onStep: (step: StepData) => void,
  ) {
    this.stepper = new Stepper(explorer, onStep);
    this.marker = new Marker(stage.camera);
    this.element = this.stepper.element;
  }

  get isOn(): boolean {
    return !this.element.hidden;
  }

  start(): void {
    this.element.hidden = false;
    this.stepper.start();
  }

  stop(): void {
    this.element.hidden = true;
    this.shown = undefined;
    this.marker.remove();
    this.stage.picture?.mark("data-step", []);
  }

  /** Brings a step's request into view, with as much of its wire as there is room for. */
  show(step: StepData, request: Part | undefined): void {
    if (!this.isOn || !request) return;
    this.shown = { step, node: request.node };
    const wire = this.stage.picture?.wireTo(step.row, request.node);
    const { camera } = this.stage;
    if (wire) camera.bringIntoView(camera.areaOf(wire));
    this.stage.moveTo(request);
  }

  /** Lights the step in a new drawing, and sends its value along the wire. */
  mark(): void {
    const { picture } = this.stage;
    if (!picture || !this.shown) return;
    const { step, node } = this.shown;
    const wire = picture.wireTo(step.row, node);
    picture.mark("data-step", [wire, picture.partOf(node)?.element]);
    if (wire) void this.marker.travel(wire, step);
  }
}
