package io.lanceindexer.cli;

import io.lanceindexer.Maintained;
import io.lanceindexer.MaintainedIndex;
import java.util.Locale;
import java.util.StringJoiner;

/** Tells people what a maintenance did, or would do. */
final class MaintainedText {
  private MaintainedText() {}

  static String of(Maintained done) {
    StringJoiner text = new StringJoiner(System.lineSeparator() + "  ");
    text.add(heading(done));
    if (done.fragmentsRemoved() > 0) {
      text.add(
          String.format(
              "compact %s into %s: read %s (%s), write %s (%s)",
              Units.count(done.fragmentsRemoved(), "fragment"),
              done.fragmentsAdded(),
              Units.count(done.rowsRead(), "row"),
              Units.size(done.bytesRead()),
              Units.count(done.rowsWritten(), "row"),
              Units.size(done.bytesWritten())));
    }
    if (done.fragmentsSkipped() > 0) {
      text.add(
          "leave "
              + Units.count(done.fragmentsSkipped(), "fragment")
              + " that another writer changed");
    }
    done.indexes().forEach(index -> text.add(of(index)));
    if (done.versionsRemoved() > 0) {
      text.add(
          String.format(
              "remove %s: %s (%s)",
              Units.count(done.versionsRemoved(), "old version"),
              Units.count(done.filesRemoved(), "file"),
              Units.size(done.bytesRemoved())));
    }
    return text.toString();
  }

  private static String heading(Maintained done) {
    boolean works =
        done.fragmentsRemoved() > 0 || done.indexes().stream().anyMatch(MaintainedText::isBuilt);
    String fragments = Units.count(done.fragmentsBefore(), "fragment");
    if (!works && !done.changed()) {
      return "Nothing to rewrite in version " + done.version() + ": " + fragments;
    }
    return String.format(
        "%s version %s: from %s to %s",
        done.dryRun() ? "Would change" : "Committed",
        done.version(),
        fragments,
        done.fragmentsAfter());
  }

  private static boolean isBuilt(MaintainedIndex index) {
    return index.segmentsAdded() > 0 || index.segmentsRemoved() > 0;
  }

  private static String of(MaintainedIndex index) {
    String work =
        String.format(
            ", %s in %s (%s) for %s old",
            Units.count(index.rows(), "row"),
            Units.count(index.segmentsAdded(), "new segment"),
            Units.size(index.bytesWritten()),
            index.segmentsRemoved());
    return String.format(
        "%s (%s, %s): %s%s%s",
        index.name(),
        index.indexType(),
        index.state().name().toLowerCase(Locale.ROOT),
        index.action(),
        isBuilt(index) ? work : "",
        index.reason().map(reason -> "; " + reason).orElse(""));
  }
}
