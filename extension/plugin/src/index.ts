// Each feature is a plugin in its own module, so that one can fail or be disabled without the other.

import { coursePanel } from "./course/plugin";
import { insertCell } from "./insert-cell";
import { trainingRuns } from "./training/plugin";

export default [coursePanel, insertCell, trainingRuns];
