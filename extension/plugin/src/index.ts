// Each feature is a plugin in a module of its own, so that one can fail or be disabled alone.

import { insertCell } from "./insert-cell";

export default [insertCell];
