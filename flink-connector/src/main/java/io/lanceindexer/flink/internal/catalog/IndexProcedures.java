package io.lanceindexer.flink.internal.catalog;

import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.IndexInfo;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Maintained;
import io.lanceindexer.Maintenance;
import io.lanceindexer.TableSettings;
import io.lanceindexer.TableVersion;
import io.lanceindexer.Tuned;
import io.lanceindexer.Tuning;
import io.lanceindexer.Upkeep;
import io.lanceindexer.Verdict;
import io.lanceindexer.flink.FlinkIndexBuilder;
import io.lanceindexer.flink.internal.storage.FileSystemSettings;
import io.lanceindexer.internal.jni.Json;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Function;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.annotation.ArgumentHint;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.procedure.ProcedureContext;
import org.apache.flink.table.procedures.Procedure;
import org.apache.flink.types.Row;
import org.jspecify.annotations.Nullable;

/**
 * What {@code CALL} offers. Flink finds each {@code call} by reflection, and passes only scalars,
 * so options are a JSON object.
 */
public final class IndexProcedures {
  private static final String COMMITTED =
      "ROW<name STRING, version BIGINT, changed BOOLEAN, segments ARRAY<STRING>,"
          + " replaced_segments INT, fragments INT, `rows` BIGINT, size_bytes BIGINT>";

  private IndexProcedures() {}

  static Map<String, Procedure> all(Function<String, TableSettings> tables) {
    return new TreeMap<>(
        Map.of(
            "create_index", new Create(tables),
            "refresh_index", new Keep(tables, Upkeep::refresh),
            "optimize_index", new Keep(tables, Upkeep::optimize),
            "maintain", new Maintain(tables),
            "verify_index", new Verify(tables),
            "tune_index", new Tune(tables),
            "list_indexes", new ListIndexes(tables),
            "drop_index", new Drop(tables)));
  }

  private static <T> T required(String argument, @Nullable T value) {
    if (value == null) {
      throw new InvalidInputException("argument " + argument + " cannot be NULL");
    }
    return value;
  }

  private static Map<String, String> options(@Nullable String json) {
    try {
      return json == null ? Map.of() : Json.texts(json);
    } catch (IllegalArgumentException e) {
      throw new InvalidInputException(
          "options are a JSON object such as {\"metric\": \"cosine\"}; " + e.getMessage());
    }
  }

  private static TableSettings at(TableSettings table, @Nullable String version) {
    return version == null ? table : table.at(TableVersion.parse(version));
  }

  private static Configuration configuration(StreamExecutionEnvironment environment) {
    return Configuration.fromMap(environment.getConfiguration().toMap());
  }

  private static FlinkIndexBuilder onCluster(ProcedureContext context, TableSettings table) {
    StreamExecutionEnvironment environment = context.getExecutionEnvironment();
    return FlinkIndexBuilder.of(
        table.workers(Math.max(1, environment.getParallelism())).taskMemoryBudget(128L << 20),
        configuration(environment));
  }

  private static DistributedIndexBuilder here(ProcedureContext context, TableSettings table) {
    return FileSystemSettings.apply(table, context.getExecutionEnvironment().getConfiguration())
        .open();
  }

  private static Row[] rows(Committed done) {
    String[] segments = done.segments().stream().map(Object::toString).toArray(String[]::new);
    return new Row[] {
      Row.of(
          done.name(),
          done.version(),
          done.changed(),
          segments,
          done.replacedSegments(),
          done.fragments(),
          done.rows(),
          done.sizeBytes())
    };
  }

  /** A procedure whose first argument names a table. */
  abstract static class OnTable implements Procedure {
    private final Function<String, TableSettings> tables;

    OnTable(Function<String, TableSettings> tables) {
      this.tables = tables;
    }

    final TableSettings find(String table, @Nullable String branch) {
      TableSettings main = tables.apply(required("table", table));
      return branch == null ? main : main.branch(branch);
    }
  }

  /** {@code create_index}. */
  public static final class Create extends OnTable {
    Create(Function<String, TableSettings> tables) {
      super(tables);
    }

    /** Builds an index as batch jobs. */
    @DataTypeHint(COMMITTED)
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "name") String name,
        @ArgumentHint(name = "column") String column,
        @ArgumentHint(name = "type") String type,
        @ArgumentHint(name = "options", isOptional = true) @Nullable String options,
        @ArgumentHint(name = "replace", isOptional = true) @Nullable Boolean replace,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      IndexConfig config =
          IndexConfig.of(required("name", name), required("column", column), required("type", type))
              .options(options(options))
              .replace(Boolean.TRUE.equals(replace));
      return rows(onCluster(context, find(table, branch)).execute(config));
    }
  }

  /** {@code refresh_index} and {@code optimize_index}. */
  public static final class Keep extends OnTable {
    private final Function<String, Upkeep> request;

    Keep(Function<String, TableSettings> tables, Function<String, Upkeep> request) {
      super(tables);
      this.request = request;
    }

    /** Brings an index up to date as batch jobs. */
    @DataTypeHint(COMMITTED)
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "name") String name,
        @ArgumentHint(name = "options", isOptional = true) @Nullable String options,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      Upkeep upkeep = request.apply(required("name", name)).options(options(options));
      return rows(onCluster(context, find(table, branch)).execute(upkeep));
    }
  }

  /** {@code maintain}. */
  public static final class Maintain extends OnTable {
    Maintain(Function<String, TableSettings> tables) {
      super(tables);
    }

    /** Compacts, indexes and cleans a table as batch jobs. */
    @DataTypeHint(
        "ROW<version BIGINT, changed BOOLEAN, fragments_before INT, fragments_after INT,"
            + " bytes_written BIGINT, versions_removed INT, report STRING>")
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "options", isOptional = true) @Nullable String options,
        @ArgumentHint(name = "dry_run", isOptional = true) @Nullable Boolean dryRun,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      Maintenance request =
          Maintenance.defaults().options(options(options)).dryRun(Boolean.TRUE.equals(dryRun));
      Maintained done = onCluster(context, find(table, branch)).maintain(request);
      return new Row[] {
        Row.of(
            done.version(),
            done.changed(),
            done.fragmentsBefore(),
            done.fragmentsAfter(),
            done.bytesWritten(),
            done.versionsRemoved(),
            done.toJson())
      };
    }
  }

  /** {@code verify_index}. */
  public static final class Verify extends OnTable {
    Verify(Function<String, TableSettings> tables) {
      super(tables);
    }

    /** Compares an index with the table as a batch job. A wrong index is a result, not an error. */
    @DataTypeHint(
        "ROW<name STRING, version BIGINT, is_right BOOLEAN, faults ARRAY<STRING>,"
            + " notes ARRAY<STRING>>")
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "name") String name,
        @ArgumentHint(name = "version", isOptional = true) @Nullable String version,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      Verdict verdict =
          onCluster(context, at(find(table, branch), version)).verify(required("name", name));
      return new Row[] {
        Row.of(
            verdict.name(),
            verdict.version(),
            verdict.isRight(),
            verdict.faults().toArray(String[]::new),
            verdict.notes().toArray(String[]::new))
      };
    }
  }

  /** {@code tune_index}. */
  public static final class Tune extends OnTable {
    Tune(Function<String, TableSettings> tables) {
      super(tables);
    }

    /** Finds the cheapest search options for a recall, in a batch job for each round. */
    @DataTypeHint(
        "ROW<name STRING, version BIGINT, reached BOOLEAN, options MAP<STRING, STRING>,"
            + " recall DOUBLE, queries INT>")
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "name") String name,
        @ArgumentHint(name = "recall") Double recall,
        @ArgumentHint(name = "k", isOptional = true) @Nullable Integer limit,
        @ArgumentHint(name = "queries", isOptional = true) @Nullable Integer queries,
        @ArgumentHint(name = "version", isOptional = true) @Nullable String version,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      Tuning request = Tuning.of(required("name", name), required("recall", recall));
      request = limit == null ? request : request.limit(limit);
      request = queries == null ? request : request.queries(queries);
      Tuned tuned = onCluster(context, at(find(table, branch), version)).tune(request);
      return new Row[] {
        Row.of(
            tuned.name(),
            tuned.version(),
            tuned.reached(),
            tuned.options(),
            tuned.recall(),
            tuned.queries())
      };
    }
  }

  /** {@code list_indexes}. */
  public static final class ListIndexes extends OnTable {
    ListIndexes(Function<String, TableSettings> tables) {
      super(tables);
    }

    /** Gives a row for each index. */
    @DataTypeHint(
        "ROW<name STRING, `column` STRING, index_type STRING, segments INT, size_bytes BIGINT,"
            + " indexed_rows BIGINT, unindexed_rows BIGINT, state STRING, cause STRING>")
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "version", isOptional = true) @Nullable String version,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      try (DistributedIndexBuilder builder = here(context, at(find(table, branch), version))) {
        return builder.list().stream().map(ListIndexes::row).toArray(Row[]::new);
      }
    }

    private static Row row(IndexInfo index) {
      return Row.of(
          index.name(),
          index.column(),
          index.indexType(),
          index.segments().size(),
          index.sizeBytes(),
          index.indexedRows(),
          index.unindexedRows(),
          index.state().name().toLowerCase(Locale.ROOT),
          index.cause().orElse(null));
    }
  }

  /** {@code drop_index}. */
  public static final class Drop extends OnTable {
    Drop(Function<String, TableSettings> tables) {
      super(tables);
    }

    /** Drops an index. */
    @DataTypeHint("ROW<name STRING>")
    public Row[] call(
        ProcedureContext context,
        @ArgumentHint(name = "table") String table,
        @ArgumentHint(name = "name") String name,
        @ArgumentHint(name = "branch", isOptional = true) @Nullable String branch) {
      try (DistributedIndexBuilder builder = here(context, find(table, branch))) {
        builder.dropIndex(required("name", name));
      }
      return new Row[] {Row.of(name)};
    }
  }
}
