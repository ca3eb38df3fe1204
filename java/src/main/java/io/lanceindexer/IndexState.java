package io.lanceindexer;

/** How an index stands to its table's latest version. */
public enum IndexState {
  /** It covers every row. */
  CURRENT,

  /** It is right, but queries scan the rows that it does not cover. A refresh adds them. */
  BEHIND,

  /** Lance's readers may fail on it, or get wrong answers from it. A refresh mends it. */
  DAMAGED,

  /** This release cannot read it, and leaves it alone. A newer Lance wrote it, as a rule. */
  UNSUPPORTED
}
