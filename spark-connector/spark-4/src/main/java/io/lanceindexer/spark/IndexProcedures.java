package io.lanceindexer.spark;

import io.lanceindexer.Cleaned;
import io.lanceindexer.Committed;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Verdict;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.UUID;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.connector.catalog.procedures.ProcedureParameter;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;

/**
 * The actions that SQL has no statement for, as procedures. The table is always the first argument.
 */
final class IndexProcedures {
  private static final ProcedureParameter TABLE =
      ProcedureParameter.in("table", DataTypes.StringType).comment("The table's location").build();
  private static final ProcedureParameter NAME =
      ProcedureParameter.in("name", DataTypes.StringType).comment("The index's name").build();
  private static final ProcedureParameter OPTIONS =
      ProcedureParameter.in(
              "options", DataTypes.createMapType(DataTypes.StringType, DataTypes.StringType))
          .defaultValue("CAST(map() AS MAP<STRING, STRING>)")
          .comment("Options of the build")
          .build();
  // Not an interval, because Spark would take only DAY TO SECOND and refuse INTERVAL 6 HOURS.
  private static final ProcedureParameter OLDER_THAN =
      ProcedureParameter.in("older_than_hours", DataTypes.IntegerType)
          .defaultValue("24")
          .comment("How long ago a build must have been abandoned")
          .build();
  private static final ProcedureParameter DRY_RUN =
      ProcedureParameter.in("dry_run", DataTypes.BooleanType)
          .defaultValue("false")
          .comment("Report, and remove nothing")
          .build();

  private final Function<String, IndexActions> tables;

  private IndexProcedures(Function<String, IndexActions> tables) {
    this.tables = tables;
  }

  static List<IndexProcedure> all(Function<String, IndexActions> tables) {
    IndexProcedures on = new IndexProcedures(tables);
    return List.of(
        on.upkeep("refresh_index", "Indexes what is not covered yet.", IndexActions::refresh),
        on.upkeep("optimize_index", "Refreshes, and joins segments.", IndexActions::optimize),
        on.list(),
        on.verify(),
        on.clean());
  }

  private IndexActions table(InternalRow arguments) {
    return tables.apply(arguments.getString(0));
  }

  private IndexProcedure upkeep(
      String name, String description, BiFunction<IndexActions, String, UpkeepAction> action) {
    return new IndexProcedure(
        name,
        description,
        List.of(TABLE, NAME, OPTIONS),
        StructType.fromDDL(
            "name STRING, version BIGINT, changed BOOLEAN, segments ARRAY<STRING>,"
                + " replaced_segments INT, fragments INT, rows BIGINT, size_bytes BIGINT"),
        arguments -> {
          Committed done =
              action
                  .apply(table(arguments), arguments.getString(1))
                  .options(IndexProcedure.options(arguments.getMap(2)))
                  .execute();
          return List.of(
              RowFactory.create(
                  done.name(),
                  done.version(),
                  done.changed(),
                  done.segments().stream().map(UUID::toString).collect(Collectors.toList()),
                  done.replacedSegments(),
                  done.fragments(),
                  done.rows(),
                  done.sizeBytes()));
        });
  }

  private IndexProcedure list() {
    return new IndexProcedure(
        "list_indexes",
        "Lists a table's indexes.",
        List.of(TABLE),
        StructType.fromDDL(
            "name STRING, column STRING, index_type STRING, options MAP<STRING, STRING>,"
                + " segments INT, size_bytes BIGINT, indexed_rows BIGINT, unindexed_rows BIGINT,"
                + " indexed_fragments INT, unindexed_fragments INT, state STRING, cause STRING"),
        arguments ->
            table(arguments).list().stream()
                .map(IndexProcedures::row)
                .collect(Collectors.toList()));
  }

  private static Row row(IndexInfo index) {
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

  private IndexProcedure verify() {
    return new IndexProcedure(
        "verify_index",
        "Compares an index with the table.",
        List.of(TABLE, NAME),
        StructType.fromDDL(
            "name STRING, version BIGINT, is_right BOOLEAN, faults ARRAY<STRING>,"
                + " notes ARRAY<STRING>"),
        arguments -> {
          Verdict verdict = table(arguments).verify(arguments.getString(1));
          return List.of(
              RowFactory.create(
                  verdict.name(),
                  verdict.version(),
                  verdict.isRight(),
                  verdict.faults(),
                  verdict.notes()));
        });
  }

  private IndexProcedure clean() {
    return new IndexProcedure(
        "clean_builds",
        "Removes the files of abandoned builds.",
        List.of(TABLE, OLDER_THAN, DRY_RUN),
        StructType.fromDDL("builds ARRAY<STRING>, files INT, bytes BIGINT"),
        arguments -> {
          Duration olderThan = Duration.ofHours(arguments.getInt(1));
          if (olderThan.isNegative()) {
            throw new InvalidInputException("clean_builds: older_than_hours cannot be negative");
          }
          Cleaned cleaned = table(arguments).clean(olderThan, arguments.getBoolean(2));
          return List.of(RowFactory.create(cleaned.builds(), cleaned.files(), cleaned.bytes()));
        });
  }
}
