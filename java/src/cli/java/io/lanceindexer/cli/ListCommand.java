package io.lanceindexer.cli;

import static java.util.stream.Collectors.joining;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.IndexInfo;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

@Command(name = "list", description = "Shows a table's indexes, their states and their coverage.")
final class ListCommand extends TableCommand {
  private static final List<String> HEADINGS =
      List.of(
          "NAME", "TYPE", "COLUMN", "STATE", "SEGMENTS", "SIZE", "INDEXED", "UNINDEXED", "OPTIONS");

  @Parameters(paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Mixin AtOption at = new AtOption();

  @Override
  public Integer call() {
    try (DistributedIndexBuilder builder = at.applyTo(settings(table)).open()) {
      List<IndexInfo> indexes = builder.list();
      List<List<String>> rows = new ArrayList<>(List.of(HEADINGS));
      indexes.forEach(index -> rows.add(cells(index)));
      return print(
          indexes.stream().map(IndexInfo::toJson).collect(joining(",", "[", "]")),
          indexes.isEmpty() ? "No indexes" : aligned(rows) + causes(indexes));
    }
  }

  private static List<String> cells(IndexInfo index) {
    return List.of(
        index.name(),
        index.indexType(),
        index.column(),
        state(index),
        String.valueOf(index.segments().size()),
        Units.size(index.sizeBytes()),
        Units.count(index.indexedRows(), "row"),
        Units.count(index.unindexedRows(), "row"),
        index.options().entrySet().stream().map(Object::toString).collect(joining(" ")));
  }

  private static String state(IndexInfo index) {
    return index.state().name().toLowerCase(Locale.ROOT);
  }

  private static String causes(List<IndexInfo> indexes) {
    StringBuilder lines = new StringBuilder();
    for (IndexInfo index : indexes) {
      String start = System.lineSeparator() + index.name() + " is " + state(index) + ": ";
      index.cause().ifPresent(cause -> lines.append(start).append(cause));
    }
    return lines.toString();
  }

  private static String aligned(List<List<String>> rows) {
    String layout =
        IntStream.range(0, HEADINGS.size())
            .map(column -> rows.stream().mapToInt(row -> row.get(column).length()).max().orElse(1))
            .mapToObj(width -> "%-" + width + "s")
            .collect(joining("  "));
    return rows.stream()
        .map(row -> String.format(layout, row.toArray()).stripTrailing())
        .collect(joining(System.lineSeparator()));
  }
}
