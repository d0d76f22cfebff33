/* Made from jaxtutor/explorer/run/protocol.py by `make generated`. Do not edit it. */

import type { AttentionSource, ChatMessage, NoArguments, TextArguments } from "../protocol";
import type { AttentionTextData, GridFigureData } from "../results/protocol";

/** A token and its probability, which is null in place of NaN. */
export type TokenProbability = [string, number | null];

/** What a language model predicts for a prompt. */
export interface TokenPredictions {
  /** For each position, the tokens that are most likely to follow it. */
  topTokens: Array<Array<TokenProbability>>;
  /** The loss of each token except the first. */
  losses: Array<number | null>;
}

/** Says why a model gave no result. */
export interface FailedRun {
  error: string;
}

/** The predictions after the edits and, if there are edits, before them. */
export interface PredictionComparison {
  tokens: Array<string>;
  after: TokenPredictions;
  before: TokenPredictions | FailedRun | null;
}

/** A small picture of each head's pattern in one attention layer. */
export interface AttentionThumbnails {
  /** The path of the layer's pattern. */
  path: string;
  /** The number of the layer's block, or else its path. No two layers have the same label. */
  label: string;
  /** The id of the row to pick for one of its heads. It is null for a layer in a Stack. */
  headsRow: string | null;
  heads: number;
  side: number;
  /** The pictures, in base64. Each is `side` by `side` bytes. */
  data: string;
}

/** The attention layers, in the order in which `AttentionSource` counts them. */
export interface AttentionComparison {
  after: Array<AttentionThumbnails>;
  before: Array<AttentionThumbnails> | FailedRun | null;
}

/** The most likely next token at each position, if the model stopped at this path. */
export interface LensStageData {
  path: string;
  topTokens: Array<TokenProbability>;
  topIds: Array<number>;
}

/** The logit lens. Of a long prompt, it has only the last tokens. */
export interface LensTable {
  tokens: Array<string>;
  promptLength: number;
  stages: Array<LensStageData>;
}

/** The logit lens after the edits and, if there are edits, before them. */
export interface LensComparison {
  after: LensTable;
  before: LensTable | FailedRun | null;
}

/** What the user has entered in the form for patching. */
export interface PatchingSettings {
  /** The second prompt, whose activations are put into the run of the first. In a chat, it is another text for the last message. */
  otherText: string;
  over: "head" | "position";
  /** The metric is the logit of this token minus that of `rival`. Empty means a default. */
  token: string;
  rival: string;
}

/** A sweep of patches, as far as it has come. */
export interface PatchingProgress {
  settings: PatchingSettings;
  /** The label of the token that is used, whether the user chose it or not. */
  token: string;
  rival: string;
  /** The change in the metric for each patch. A patch that is not measured yet has no cell. */
  figure: GridFigureData;
  done: number;
  total: number;
  /** Whether the model has changed since the sweep began, as it does with an edit. */
  isOutdated: boolean;
  code: string;
}

/** What the user has entered in the form for continuing the prompt. */
export interface ContinuingSettings {
  tokenCount: number;
  temperature: number;
  topP: number;
  seed: number;
}

/** The new text that one model has written so far. */
export interface ContinuedText {
  /** Its start, as far as both models chose the same tokens. */
  shared: string;
  own: string;
  /** The label of the end token that came after the text, if the model has chosen one. */
  endToken: string | null;
  error: string | null;
}

/** The continuations of the prompt, as far as they have come. */
export interface ContinuingProgress {
  settings: ContinuingSettings;
  prompt: string;
  /** Whether the texts are replies. They are then shown without the prompt. */
  isChat: boolean;
  after: ContinuedText;
  before: ContinuedText | null;
  /** Whether the text outgrows the context, so that the model forgets the oldest tokens. */
  slides: boolean;
  done: number;
  total: number;
  code: string;
}

/** Names one sequence of the batch. */
export interface IndexArguments {
  index: number;
}

/** Holds a conversation. */
export interface ChatArguments {
  messages: Array<ChatMessage>;
}

/** Names one attention head. */
export interface HeadArguments {
  source: AttentionSource;
}

/** Says what to patch. */
export interface PatchingArguments {
  settings: PatchingSettings;
}

/** Says how to continue the prompt. */
export interface ContinuingArguments {
  settings: ContinuingSettings;
}

/** The arguments and the result of each function in jaxtutor/explorer/run/operations.py. */
export interface RunOperations {
  prompt: [TextArguments, null];
  chat: [ChatArguments, null];
  example: [IndexArguments, null];
  predictions: [NoArguments, PredictionComparison];
  attention: [NoArguments, AttentionComparison];
  attention_over_text: [HeadArguments, AttentionTextData];
  lens: [NoArguments, LensComparison];
  start_patching: [PatchingArguments, PatchingProgress];
  patch_more: [NoArguments, PatchingProgress | null];
  latest_patching: [NoArguments, PatchingProgress | null];
  start_continuing: [ContinuingArguments, ContinuingProgress];
  continue_more: [NoArguments, ContinuingProgress | null];
}
