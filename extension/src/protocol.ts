/* Made from jaxtutor/explorer/protocol.py by `make generated`. Do not edit it. */

/** What a row stands for. A group stands for several siblings, and a node for anything else. */
export type RowRole = "node" | "array" | "request" | "handler" | "group";

/** A word that is shown on a row. docs/explorer.md says what they mean. */
export type RowFlag = "nan" | "inf" | "unchecked" | "frozen" | "partly frozen" | "shared" | "static" | "edited" | "failed" | "truncated";

/** The requests, in a row or below it, that go to one handler. */
export interface WireData {
  /** The id of the handler's row, or null if the requests have no handler. */
  handler: string | null;
  effect: string;
  count: number;
}

/** One row of a tree. Empty fields are left out, to keep the messages small. */
export interface RowData {
  /** In the Structure tab this is the node's path, except for a group of siblings. */
  id: string;
  label?: string;
  type?: string;
  text?: string;
  params?: number;
  childCount?: number;
  /** It is left out for a plain node. */
  role?: RowRole;
  effect?: string;
  wires?: Array<WireData>;
  /** The handlers further out, which would answer this request if the nearest one did not. */
  shadowedHandlers?: Array<string>;
  /** The flags of this row and of the rows below it. */
  flags?: Array<RowFlag>;
  /** Those of `edited` and `failed` that are about this row itself. */
  ownFlags?: Array<RowFlag>;
  outputShape?: string;
  /** In the Compiled tab, the layer that an equation or a cost belongs to. */
  layerPath?: string;
  flops?: number;
  /** The bytes of a layer's weights, and the bytes of its intermediate results. */
  memory?: [number, number];
}

/** The id of a row, and the rows that it opens into. */
export type BranchData = [string, Array<RowData>];

/** The root of a tree, and some or all of its branches. */
export interface RowTree {
  root: RowData;
  branches: Array<BranchData>;
}

/** How the call of the model on its input went. */
export interface RunStatus {
  error: string | null;
  failedRow: string | null;
  note: string | null;
}

/** One message of a conversation. */
export interface ChatMessage {
  role: string;
  content: string;
}

/** The sequence that is shown. `example` is its index among the `exampleCount` in the batch. */
export interface PromptData {
  text: string;
  /** The conversation that the text was made from, if it is a chat. */
  messages: Array<ChatMessage> | null;
  example: number;
  exampleCount: number;
}

/** What the Run tab can offer for a language model. */
export interface LanguageModelData {
  hasTokenizer: boolean;
  canChat: boolean;
  /** Whether it is a `jt.Transformer`, which the lens, patching and continuing need. */
  isTransformer: boolean;
  prompt: PromptData | null;
}

/** All that the browser needs in order to draw the explorer before it asks for anything. */
export interface StructureData extends RowTree {
  /** It goes up with each edit and each new input. */
  version: number;
  /** The variable that held the tree when it was shown. */
  name: string | null;
  bytes: number;
  devices: Array<string>;
  /** How many requests there are of each effect, and how many are "unhandled". */
  requestCounts: Record<string, number>;
  /** Whether every array has been checked for NaN and inf. */
  isChecked: boolean;
  editCount: number;
  canUndo: boolean;
  canRedo: boolean;
  isDiff: boolean;
  isRunnable: boolean;
  /** Whether there is a call to draw. A Transformer has one even if there is no input. */
  hasDiagram: boolean;
  /** It goes up when the diagram gets other colours, or other choices, in the kernel. */
  colourVersion: number;
  /** It is null if there is no input. */
  run: RunStatus | null;
  language: LanguageModelData | null;
}

/** The first rows that match a query, and the number of all that do. */
export interface SearchResults {
  rows: Array<RowData>;
  total: number;
}

/** Names a node of the tree. */
export interface NodeSource {
  kind: "node";
  row: string;
}

/** Names one array in a layer's output. */
export interface OutputSource {
  kind: "output";
  row: string;
  index: number;
}

/** Names one array in the output of the model as it was before the edits. */
export interface OriginalOutputSource {
  kind: "original";
  index: number;
}

/** Names the attention pattern of one head. */
export interface AttentionSource {
  kind: "attention";
  /** It counts the attention layers that run, and so may differ from the number of the block. */
  layer: number;
  head: number;
  /** Whether it is a head of the model as it was before the edits. */
  isBefore?: boolean;
}

/** Names one of the values that a request sent or got. */
export interface StepSource {
  kind: "step";
  step: number;
  index: number;
}

/** Names one of the `sides` of a change. */
export interface ChangeSource {
  kind: "change";
  change: number;
  side: string;
}

/** Tells the kernel which array the browser means. */
export type ArraySource = NodeSource | OutputSource | OriginalOutputSource | AttentionSource | StepSource | ChangeSource;

/** One axis of an array. It may have a label for each position, such as a token. */
export interface AxisData {
  name: string;
  size: number;
  labels: Array<string> | null;
}

/** The first four describe the finite values, and are null if there are none. The rest count. */
export interface ArrayStatistics {
  mean: number | null;
  std: number | null;
  min: number | null;
  max: number | null;
  nan: number;
  inf: number;
  zeros: number;
  size: number;
}

/** One block of a sharded array, and the devices that hold it. */
export interface ShardData {
  /** Where the block starts and stops along each axis. */
  spans: Array<[number, number]>;
  devices: Array<string>;
}

/** Describes an array. If its values can't be read, there is only a note that says why. */
export interface ArraySummary {
  note: string | null;
  statistics?: ArrayStatistics;
  histogram?: Array<number>;
  /** How many of the infinities are negative. */
  negativeInf?: number;
  /** The min and the max of integers. They are text, because JavaScript rounds large numbers. */
  integerRange?: [string, string];
  /** The value of an array that has no axes. */
  scalar?: string;
  axes?: Array<AxisData>;
  shards?: Array<ShardData> | null;
}

/** The two axes that a heatmap shows, with -1 for none, and the step along each. */
export interface HeatmapPlane {
  down: number;
  across: number;
  stride: [number, number];
}

/** One rectangle of a heatmap. */
export interface TileData {
  height: number;
  width: number;
  isFloat64: boolean;
  /** The values, row by row, in base64. They are float32 unless `isFloat64` is true. */
  data: string;
  /** The same values as text, if they are integers that float64 would round. */
  integers?: Array<string>;
  /** For each skipped NaN or infinity that is shown, its cell in the tile and in the plane. */
  moved?: Array<[[number, number], [number, number]]>;
}

/** What a value is if it is not finite. */
export type NonFiniteKind = "nan" | "inf";

/** What the user can do to the picked rows. */
export type EditAction = "zero" | "scale" | "reinit" | "cast" | "freeze" | "unfreeze" | "lora" | "tap" | "wrap" | "unwrap" | "remove" | "set" | "ablate" | "fix";

/** The values in an edit's form, such as the `factor` to scale by. */
export type EditOptions = Record<string, string | number | boolean>;

/** The attention heads of the picked blocks. */
export interface HeadsData {
  layer: number;
  count: number;
  /** The heads that are ablated in every picked block. */
  zeroed: Array<number>;
  /** The heads that are ablated in only some of them. */
  partlyZeroed?: Array<number>;
  /** The heads that were ablated in the tree that was shown, which no edit can bring back. */
  alreadyZeroed: Array<number>;
}

/** A button that gives a request its handler. */
export interface HandlerFix {
  /** The name of the handler's class, or "none" to turn dropout off instead. */
  handler: string;
  label: string;
}

/** A request that has no handler, with advice in words and with buttons. */
export interface UnhandledData {
  row: string;
  remedy: string;
  fixes: Array<HandlerFix>;
}

/** A static field or a plain value, as text. */
export interface SettingData {
  name: string;
  value: string;
  isEditable: boolean;
  /** Whether the picked rows have different values. */
  isMixed?: boolean;
}

/** How many numbered siblings have a row like this one, and a noun for them, as "blocks". */
export interface CounterpartCount {
  count: number;
  noun: string;
}

/** What the inspector shows about a row. */
export interface RowDetails {
  description: string;
  /** An expression whose value is the row's node. */
  python: string;
  facts: Array<string>;
  bytes: number;
  sharedWith: Array<string>;
  counterparts: CounterpartCount | null;
  edits: Array<EditAction>;
  isReadOnly: boolean;
  wrappers: Array<string>;
  settings: Array<SettingData>;
  heads: HeadsData | null;
  unhandled: UnhandledData | null;
  inputShapes: string | null;
  error: string | null;
}

/** One difference between two trees. */
export interface ChangeData {
  path: string;
  kind: string;
  text: string;
  size: number;
  /** Those of "difference", "before" and "after" for which there is an array to show. */
  sides: Array<string>;
  /** The ids of the rows that show the change. For a removed node, the row that held it. */
  rows: Array<string>;
}

/** The first changes, and the number of all of them. */
export interface ChangeList {
  changes: Array<ChangeData>;
  total: number;
}

/** A value that a request sent or got in one step, which is one use of that request. */
export interface StepValueData {
  direction: "sent" | "got";
  type: string;
  /** The first few numbers. */
  preview: string;
  /** Whether the kernel has kept the whole array, so that a `StepSource` can name it. */
  hasArray: boolean;
}

/** One use of a request in a run. */
export interface StepData {
  row: string;
  effect: string;
  summary: string;
  handlerRow: string;
  handlerPath: string;
  /** Which of this request's `useCount` uses it is, counting from 1. */
  useNumber: number;
  useCount: number;
  values: Array<StepValueData>;
}

/** The uses of all requests, in the order of a run. */
export interface StepList {
  steps: Array<StepData>;
  error: string | null;
  isTruncated: boolean;
}

/** The layers with their costs, and the primitives for which XLA has no count of FLOPs. */
export interface CostTree extends RowTree {
  uncounted: Array<string>;
}

/** The bytes that the compiled call needs for its arguments, its output and its temporaries. */
export interface CompiledMemory {
  argument: number;
  output: number;
  temp: number;
}

/** The metadata of an output that holds a snapshot. */
export interface SnapshotMetadata {
  /** The view's `_snapshot_class`. */
  jaxtutor_view: string;
  /** It goes up whenever the snapshot changes. */
  jaxtutor_revision: number;
}

/** What a cell has changed, apart from the model's results, which come as a new structure. */
export interface RecheckResult {
  /** Whether other code is now needed to reach the picked row. */
  hasNewPython: boolean;
}

/** The arguments of an operation that takes none. */
export type NoArguments = Record<string, never>;

/** Names one row by its id. */
export interface RowArguments {
  row: string;
}

/** Names several rows by their ids. */
export interface RowsArguments {
  rows: Array<string>;
}

/** What the user typed, which is a query or a prompt. */
export interface TextArguments {
  text: string;
}

/** Names the oldest revision of the snapshot that the page has, or -1 if it may be behind. */
export interface RevisionArguments {
  revision: number;
}

/** Names an array. */
export interface SourceArguments {
  source: ArraySource;
}

/** Names some tiles of a heatmap. */
export interface TileArguments extends SourceArguments, HeatmapPlane {
  /** For each tile, the index of its first value. */
  starts: Array<Array<number>>;
}

/** Asks for the index of the first NaN or infinity, or of the one after an index. */
export interface LocateArguments extends SourceArguments {
  kind: NonFiniteKind;
  after: Array<number> | null;
}

/** Names an edit of some rows. */
export interface EditArguments extends RowsArguments {
  action: EditAction;
  options: EditOptions;
}

/** The arguments and the result of each function in jaxtutor/explorer/operations.py. */
export interface ExplorerOperations {
  ping: [NoArguments, null];
  catch_up: [RevisionArguments, null];
  recheck: [NoArguments, RecheckResult];
  children: [RowArguments, Array<BranchData>];
  unfold: [RowArguments, Array<BranchData>];
  reveal: [RowArguments, Array<BranchData>];
  check: [NoArguments, boolean];
  find: [TextArguments, SearchResults];
  inspect: [RowsArguments, RowDetails];
  counterparts: [RowArguments, Array<string>];
  describe: [SourceArguments, ArraySummary];
  tiles: [TileArguments, Array<TileData>];
  locate: [LocateArguments, Array<number> | null];
  treescope: [SourceArguments, string];
  activation: [RowArguments, Array<string>];
  original: [NoArguments, Array<string>];
  edit: [EditArguments, null];
  undo: [NoArguments, null];
  redo: [NoArguments, null];
  steps: [NoArguments, StepList];
  changes: [NoArguments, ChangeList];
  costs: [NoArguments, CostTree];
  jaxpr: [NoArguments, RowTree];
  stablehlo: [NoArguments, string];
  memory: [NoArguments, CompiledMemory];
}

/** Asks the kernel to do one operation. The reply carries the same ticket. */
export interface OperationRequest {
  ticket: string;
  operation: string;
  arguments: unknown;
}

/** The kernel replies twice: first with `started`, and then with a result or an error. */
export interface OperationReply {
  ticket: string;
  /** It lets the browser tell slow work from a kernel that is busy with a cell. */
  started?: boolean;
  result?: unknown;
  error?: string;
  /** Whether the error is that the user interrupted the kernel. Nothing was changed. */
  interrupted?: boolean;
}

/** The widget's traits that ipywidgets keeps the same in the kernel and in the browser. */
export interface ExplorerTraits {
  code: string;
  _structure: StructureData;
  /** The ids of the picked rows. */
  _picked: Array<string>;
  /** The attention head that is picked within the last of those rows. */
  _picked_head: number | null;
  /** What the user has chosen in the view. Under "tab" is the name of the open tab. */
  _view_state: Record<string, unknown>;
  /** The widget's `model_id`, which anywidget does not tell the browser. */
  _comm_id: string;
  /** The CSS class of this view's snapshot, which the live view hides. */
  _snapshot_class: string;
}
