package io.lanceindexer.cli;

import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.query.QueryChoice;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

@Command(name = "search", description = "Prints the best rows for a query, as JSON lines.")
final class SearchCommand extends IndexCommand {
  private static final String NOT_A_VECTOR =
      "--vector takes a JSON array of numbers, such as [0.5, -1]";

  @Option(
      names = "--text",
      paramLabel = "QUERY",
      order = 1,
      description = "Words, any of which a row must have.")
  @Nullable String text;

  @Option(
      names = "--vector",
      paramLabel = "JSON",
      order = 2,
      description = "A vector, such as [0.5, -1].")
  @Nullable String vector;

  @Option(
      names = "--query",
      paramLabel = "JSON",
      order = 3,
      description = "A structured query, such as {\"phrase\": {\"terms\": \"red fox\"}}.")
  @Nullable String query;

  @Option(
      names = "--also-in",
      paramLabel = "NAME",
      order = 4,
      description = "Another full-text index to put the query to.")
  List<String> alsoIn = new ArrayList<>();

  @Option(
      names = "--vector-index",
      paramLabel = "NAME",
      order = 5,
      description = "The index for --vector, in a hybrid search with --text or --query.")
  @Nullable String vectorIndex;

  @Option(names = "--limit", paramLabel = "K", order = 9, description = "Rows. Default: 10.")
  @Nullable Integer limit;

  @Option(
      names = "--offset",
      paramLabel = "N",
      order = 10,
      description = "Best rows to pass over. Default: 0.")
  int offset;

  @Option(
      names = "--select",
      paramLabel = "COLUMN",
      order = 11,
      description = "A column to print, or _rowid. Default: all of the table's.")
  List<String> columns = new ArrayList<>();

  @Option(
      names = "--filter",
      paramLabel = "SQL",
      order = 12,
      description = "Search only the rows that pass this filter.")
  @Nullable String filter;

  @Option(
      names = "--with",
      paramLabel = "KEY=VALUE",
      order = 13,
      description = "An option of the search." + WithOption.FROM_FILE)
  List<String> options = new ArrayList<>();

  @Option(names = "--workers", paramLabel = "N", order = 80, description = WorkerOptions.WORKERS)
  @Nullable Integer workers;

  @Mixin AtOption at = new AtOption();

  @Override
  public Integer call() {
    Search search = chosenQuery().alsoIn(alsoIn).offset(offset);
    search = limit == null ? search : search.limit(limit);
    search = columns.isEmpty() ? search : search.select(columns);
    search = filter == null ? search : search.filter(filter);
    for (String option : options) {
      for (Map.Entry<String, String> pair : WithOption.parse(option).entrySet()) {
        search = search.option(pair.getKey(), pair.getValue());
      }
    }
    TableSettings settings = at.applyTo(settings(table));
    settings = workers == null ? settings : settings.workers(workers);
    try (DistributedIndexBuilder builder = settings.open()) {
      builder.searchAsJson(search).forEach(out()::println);
    }
    return Main.DONE;
  }

  private Search chosenQuery() {
    List<Number> numbers = vector == null ? null : numbers(vector);
    return QueryChoice.of(
        name, text, query, numbers, vectorIndex, flag -> "--" + flag.replace('_', '-'));
  }

  private static List<Number> numbers(String json) {
    List<Object> items;
    try {
      items = JsonParser.array().from(json);
    } catch (JsonParserException e) {
      throw new InvalidInputException(NOT_A_VECTOR + ": " + e.getMessage());
    }
    List<Number> numbers = new ArrayList<>();
    for (Object item : items) {
      if (!(item instanceof Number)) {
        throw new InvalidInputException(NOT_A_VECTOR + ", but has " + item);
      }
      numbers.add((Number) item);
    }
    return numbers;
  }
}
