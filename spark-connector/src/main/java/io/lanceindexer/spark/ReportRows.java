package io.lanceindexer.spark;

import static java.util.stream.Collectors.toList;

import io.lanceindexer.Committed;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.Maintained;
import io.lanceindexer.MaintainedIndex;
import io.lanceindexer.Tuned;
import io.lanceindexer.Verdict;
import java.util.Locale;
import java.util.UUID;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;

/** The Java API's reports as the rows of procedures, and the columns of each. */
final class ReportRows {
  static final String COMMITTED =
      "name STRING, version BIGINT, changed BOOLEAN, segments ARRAY<STRING>,"
          + " replaced_segments INT, fragments INT, rows BIGINT, size_bytes BIGINT";
  static final String INDEX =
      "name STRING, column STRING, index_type STRING, options MAP<STRING, STRING>,"
          + " segments INT, size_bytes BIGINT, indexed_rows BIGINT, unindexed_rows BIGINT,"
          + " indexed_fragments INT, unindexed_fragments INT, state STRING, cause STRING";
  static final String VERDICT =
      "name STRING, version BIGINT, is_right BOOLEAN, faults ARRAY<STRING>, notes ARRAY<STRING>";
  static final String TUNED =
      "name STRING, version BIGINT, reached BOOLEAN, options MAP<STRING, STRING>, recall DOUBLE,"
          + " queries INT";
  static final String MAINTAINED =
      "dry_run BOOLEAN, changed BOOLEAN, version BIGINT, fragments_before INT, fragments_after INT,"
          + " compaction STRUCT<fragments_removed: INT, fragments_added: INT,"
          + " fragments_skipped: INT, rows_read: BIGINT, rows_written: BIGINT, bytes_read: BIGINT,"
          + " bytes_written: BIGINT>,"
          + " indexes ARRAY<STRUCT<name: STRING, index_type: STRING, state: STRING, action: STRING,"
          + " reason: STRING, segments_removed: INT, segments_added: INT, rows: BIGINT,"
          + " bytes_written: BIGINT>>,"
          + " cleanup STRUCT<versions_removed: INT, files_removed: INT, bytes_removed: BIGINT>";

  private ReportRows() {}

  static Row of(Committed done) {
    return RowFactory.create(
        done.name(),
        done.version(),
        done.changed(),
        done.segments().stream().map(UUID::toString).collect(toList()),
        done.replacedSegments(),
        done.fragments(),
        done.rows(),
        done.sizeBytes());
  }

  static Row of(IndexInfo index) {
    return RowFactory.create(
        index.name(),
        index.column(),
        index.indexType(),
        index.options(),
        index.segments().size(),
        index.sizeBytes(),
        index.indexedRows(),
        index.unindexedRows(),
        index.indexedFragments(),
        index.unindexedFragments(),
        index.state().name().toLowerCase(Locale.ROOT),
        index.cause().orElse(null));
  }

  static Row of(Verdict verdict) {
    return RowFactory.create(
        verdict.name(), verdict.version(), verdict.isRight(), verdict.faults(), verdict.notes());
  }

  static Row of(Tuned tuned) {
    return RowFactory.create(
        tuned.name(),
        tuned.version(),
        tuned.reached(),
        tuned.options(),
        tuned.recall(),
        tuned.queries());
  }

  static Row of(Maintained done) {
    return RowFactory.create(
        done.dryRun(),
        done.changed(),
        done.version(),
        done.fragmentsBefore(),
        done.fragmentsAfter(),
        RowFactory.create(
            done.fragmentsRemoved(),
            done.fragmentsAdded(),
            done.fragmentsSkipped(),
            done.rowsRead(),
            done.rowsWritten(),
            done.bytesRead(),
            done.bytesWritten()),
        done.indexes().stream().map(ReportRows::of).collect(toList()),
        RowFactory.create(done.versionsRemoved(), done.filesRemoved(), done.bytesRemoved()));
  }

  private static Row of(MaintainedIndex index) {
    return RowFactory.create(
        index.name(),
        index.indexType(),
        index.state().name().toLowerCase(Locale.ROOT),
        index.action(),
        index.reason().orElse(null),
        index.segmentsRemoved(),
        index.segmentsAdded(),
        index.rows(),
        index.bytesWritten());
  }
}
