package io.lanceindexer.spark.internal.search;

import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import io.lanceindexer.internal.query.QueryChoice;
import io.lanceindexer.spark.internal.table.CatalogOptions;
import io.lanceindexer.spark.internal.table.SessionTable;
import io.lanceindexer.spark.internal.table.TimeTravel;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.sources.RelationProvider;
import org.apache.spark.sql.sources.TableScan;
import org.apache.spark.sql.types.StructType;
import scala.Tuple2;
import scala.collection.Iterator;

/**
 * The format {@code lance_search}, which brings searches to SQL and Python.
 *
 * <p>It is a V1 source because only those are told the session, which holds a catalog's settings.
 */
public final class SearchSource implements RelationProvider, DataSourceRegister {
  private static final String FORMAT = "lance_search";
  private static final Pattern COLUMN = Pattern.compile("(?:`[^`]*`|[^,])++");

  /** Spark calls this. */
  public SearchSource() {}

  @Override
  public String shortName() {
    return FORMAT;
  }

  @Override
  public BaseRelation createRelation(
      SQLContext context, scala.collection.immutable.Map<String, String> given) {
    refuseSessionOptions(context.sparkSession());
    Map<String, String> options = new TreeMap<>();
    for (Iterator<Tuple2<String, String>> all = given.iterator(); all.hasNext(); ) {
      Tuple2<String, String> option = all.next();
      if (option._2() != null) {
        options.put(option._1().toLowerCase(Locale.ROOT), option._2());
      }
    }
    SessionTable table = SessionTable.at(context.sparkSession(), take(options, "path"));
    if (options.containsKey("catalog")) {
      table = table.withOptionsOfCatalog(take(options, "catalog"));
    }
    table = TimeTravel.take(table, options);
    Search search = query(take(options, "index"), options);
    for (Map.Entry<String, String> option : options.entrySet()) {
      search = with(search, option.getKey(), option.getValue());
    }
    Dataset<Row> rows = new SearchRounds(table.spark(), table.locate().get(), search).run();
    return new Hits(context, search.index(), rows);
  }

  /** Spark hands these to no V1 source, so they would be dropped. */
  private static void refuseSessionOptions(SparkSession spark) {
    for (String setting : CatalogOptions.settingsOf(spark).keySet()) {
      if (setting.startsWith("spark.datasource." + FORMAT + ".")) {
        throw new InvalidInputException(
            "cannot use " + setting + ": " + FORMAT + " takes options from each search only");
      }
    }
  }

  private static String take(Map<String, String> options, String name) {
    String value = options.remove(name);
    if (value == null) {
      throw new InvalidInputException(FORMAT + " needs the option " + name);
    }
    return value;
  }

  private static Search query(String index, Map<String, String> options) {
    String vector = options.remove("vector");
    return QueryChoice.of(
        index,
        options.remove("text"),
        options.remove("query"),
        vector == null ? null : parseVector(vector),
        options.remove("vector_index"),
        name -> name);
  }

  /** Reads a vector that is written as JSON. */
  public static List<Double> parseVector(String json) {
    String rule = "option vector must be a list of numbers, such as [0.5, 1, -2]";
    List<Object> values;
    try {
      values = JsonParser.array().from(json);
    } catch (JsonParserException e) {
      throw new InvalidInputException(rule + ": " + e.getMessage());
    }
    if (!values.stream().allMatch(Number.class::isInstance)) {
      throw new InvalidInputException(rule);
    }
    return values.stream()
        .map(value -> ((Number) value).doubleValue())
        .collect(Collectors.toList());
  }

  private static Search with(Search search, String option, String value) {
    switch (option) {
      case "limit":
        return search.limit(count(option, value));
      case "offset":
        return search.offset(count(option, value));
      case "also_in":
        return search.alsoIn(value.trim().split("\\s*,\\s*", -1));
      case "select":
        Stream<String> columns = COLUMN.matcher(value).results().map(name -> name.group().trim());
        return search.select(columns.collect(Collectors.toList()));
      case "filter":
        return search.filter(value);
      default:
        return search.option(option, value);
    }
  }

  private static int count(String option, String value) {
    try {
      return Integer.parseInt(value.trim());
    } catch (NumberFormatException e) {
      throw new InvalidInputException("option " + option + " cannot be '" + value + "'");
    }
  }

  private static final class Hits extends BaseRelation implements TableScan {
    private final SQLContext context;
    private final String index;
    private final Dataset<Row> rows;

    Hits(SQLContext context, String index, Dataset<Row> rows) {
      this.context = context;
      this.index = index;
      this.rows = rows;
    }

    @Override
    public SQLContext sqlContext() {
      return context;
    }

    @Override
    public StructType schema() {
      return rows.schema();
    }

    @Override
    public long sizeInBytes() {
      return rows.queryExecution().optimizedPlan().stats().sizeInBytes().longValue();
    }

    /** One partition keeps the rows in their order. */
    @Override
    public RDD<Row> buildScan() {
      return rows.coalesce(1).rdd();
    }

    @Override
    public String toString() {
      return "Lance index " + index + ": search";
    }
  }
}
