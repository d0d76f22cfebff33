/** Joins the lists of operations that the parts of the explorer have. */

import type { DiagramOperations } from "./diagram/protocol";
import type { ExplorerOperations } from "./protocol";
import type { RunOperations } from "./run/protocol";

/** The arguments and the result of everything that the kernel can be asked to do. */
export type Operations = ExplorerOperations & RunOperations & DiagramOperations;
