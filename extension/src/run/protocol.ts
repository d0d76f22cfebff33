/* Made from jaxtutor/explorer/run/protocol.py by `make generated`. Do not edit it. */

import type { NoArguments, TextArguments } from "../protocol";

/** A token and its probability, which is null in place of NaN. */
export type TokenProbability = [string, number | null];

/** What a language model predicts for a prompt. */
export interface TokenPredictions {
  /** For each position, the tokens that are most likely to follow it. */
  topTokens: Array<Array<TokenProbability>>;
  /** The loss of each token except the first. */
  losses: Array<number | null>;
}

/** Says why a model made no predictions. */
export interface FailedPredictions {
  error: string;
}

/** The predictions after the edits and, if there are edits, before them. */
export interface PredictionComparison {
  tokens: Array<string>;
  after: TokenPredictions;
  before: TokenPredictions | FailedPredictions | null;
}

/** A small picture of each head's pattern in one attention layer. */
export interface AttentionThumbnails {
  path: string;
  heads: number;
  side: number;
  /** The pictures, in base64. Each is `side` by `side` bytes. */
  data: string;
}

/** The most likely next token at each position, if the model stopped at this path. */
export interface LensStageData {
  path: string;
  topTokens: Array<TokenProbability>;
}

/** The logit lens. Of a long prompt, it has only the last tokens. */
export interface LensTable {
  tokens: Array<string>;
  promptLength: number;
  stages: Array<LensStageData>;
}

/** Names one sequence of the batch. */
export interface IndexArguments {
  index: number;
}

/** The arguments and the result of each function in jaxtutor/explorer/run/operations.py. */
export interface RunOperations {
  prompt: [TextArguments, null];
  example: [IndexArguments, null];
  predictions: [NoArguments, PredictionComparison];
  attention: [NoArguments, Array<AttentionThumbnails>];
  lens: [NoArguments, LensTable];
}
