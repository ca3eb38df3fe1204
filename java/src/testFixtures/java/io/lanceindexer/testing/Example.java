package io.lanceindexer.testing;

import static java.util.stream.Collectors.toList;
import static org.junit.jupiter.api.Assertions.assertFalse;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.TableSettings;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** A code block of the manual. Only the locations of its tables are changed, to a local folder. */
public final class Example {
  private static final Pattern TABLE = Pattern.compile("(?:s3://bucket/|/data/)?(\\w+\\.lance)\\b");

  /** The name, column and type of the indexes that the manual speaks of. */
  private static final List<List<String>> INDEXES =
      List.of(
          List.of("by_id", "id", "btree"),
          List.of("words", "text", "fts"),
          List.of("near", "embedding", "ivf_flat"));

  private final String name;
  private final String written;
  private final Path folder;

  /** An example whose tables go into {@code folder}. */
  public Example(String name, String written, Path folder) {
    this.name = name;
    this.written = written;
    this.folder = folder;
  }

  public String code() {
    return TABLE.matcher(written).replaceAll(Matcher.quoteReplacement(folder + "/") + "$1");
  }

  /** The statements of an SQL example, without comment lines. */
  public List<String> statements() {
    return Stream.of(code().replaceAll("(?m)^--.*", "").split("(?m);$"))
        .map(String::strip)
        .filter(statement -> !statement.isEmpty())
        .collect(toList());
  }

  /** The tables that the example names, or else the one that its context provides. */
  public List<TableSettings> tables() {
    List<String> names =
        TABLE.matcher(written).results().map(table -> table.group(1)).distinct().collect(toList());
    return (names.isEmpty() ? List.of("events.lance") : names)
        .stream()
            .map(table -> TableSettings.of(folder.resolve(table).toString()))
            .collect(toList());
  }

  /** Writes the tables, with the indexes that the example uses and does not create. */
  public void writeTables() {
    for (TableSettings table : tables()) {
      Pylance.run(
          "from harness.manual import rows\n"
              + "lance.write_dataset(rows(), sys.argv[1], max_rows_per_file=500)",
          table.uri());
      try (DistributedIndexBuilder builder = table.open()) {
        for (List<String> index : INDEXES) {
          if (mentions(index.get(0)) && !mentions(index.get(2))) {
            builder.execute(IndexConfig.of(index.get(0), index.get(1), index.get(2)));
          }
        }
      }
    }
  }

  /** Each index that the example names, and does not drop, equals a scan. */
  public void assertIndexesAreRight() {
    for (TableSettings table : tables()) {
      for (List<String> index : INDEXES) {
        if (mentions("drop")) {
          try (DistributedIndexBuilder builder = table.open()) {
            assertFalse(builder.list().stream().anyMatch(left -> mentions(left.name())), name);
          }
        } else if (mentions(index.get(0))) {
          IndexAssertions.assertEqualsScan(table, index.get(0));
        }
      }
    }
  }

  private boolean mentions(String word) {
    return Pattern.compile("\\b" + word + "\\b").matcher(written.toLowerCase(Locale.ROOT)).find();
  }

  @Override
  public String toString() {
    return name;
  }
}
