// Types of the markings and exclusions. See daft_jax/review/markings.py.

type MarkingType = "palate" | "bite_plane" | "scale" | "origin";

/** A marking that some recordings use instead of a broader one. */
interface MarkingOverride {
  kind: MarkingType;
  level: string;
  /** A level, or "directory". */
  scopeType: string;
  overriddenScopeType: string;
  /** The key of a recording that uses the marking. */
  recording: string;
}

/** An exclusion that may refer to any of `candidates`, because its tier or recording changed. */
interface UnsettledExclusion {
  description: string;
  reason: string;
  tier: string;
  candidates: Interval[];
}

/** The markings and tokens that apply to one recording. */
interface StudyState {
  /** `problem` explains why a marking cannot be projected onto this recording. */
  markings: Partial<Record<MarkingType, { level: string; points: Point[]; problem?: string }>>;
  /** What each marking covers: its level, or "directory". */
  scopeTypes: Partial<Record<MarkingType, string>>;
  /** True if the levels "block" and "speaker" mean the recording's directory. */
  hasDirectoryScope: boolean;
  overrides: MarkingOverride[];
  /** The orientation that the markings refer to, or null if all frames have the same one. */
  sides: Orientation | null;
  /** The scale and origin in use. See daft_jax/review/calibration.py. */
  calibration: {
    scale: string;
    origin: string;
    originPx: Point | null;
    uncalibratedRanges: [start: number, stop: number][];
  };
  /** The tokens of every traced tier. `excluded` is the reason for a token's exclusion. */
  tokens: { tier: string; interval: Interval; excluded: string | null }[];
  unsettled: UnsettledExclusion[];
}

/** Sets a marking, or removes it if `points` is null. */
interface MarkingUpdate {
  type: "marking";
  kind: MarkingType;
  level: string;
  points: Point[] | null;
  length_mm?: number | null;
  scan?: ScanGeometry | null;
}

/** Excludes a token, or includes it again if `reason` is null. */
interface ExclusionUpdate {
  type: "exclusion";
  tier: string;
  interval: Interval;
  reason: string | null;
  rater?: string;
  /** The token's position in its tier, and its nearest neighbours. */
  context?: { index: number; token_count: number; before: Interval[]; after: Interval[] };
}

/**
 * The offline page undoes an update by applying it again with `isWithdrawn` set. Its updates of one
 * marking or token have the same `id`.
 */
type StudyUpdate = (MarkingUpdate | ExclusionUpdate) & { id?: string; isWithdrawn?: boolean };
