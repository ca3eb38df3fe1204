package io.lanceindexer.spark.internal.search;

import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import io.lanceindexer.Search;
import io.lanceindexer.internal.jni.JoinQueries;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.read.Catalyst;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Expand;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.MapPartitions;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Metadata;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;
import org.jspecify.annotations.Nullable;
import scala.Option;

/**
 * A planned join, and the nodes that run it. It is an outer join: a row without neighbours comes
 * once, with a null in their place.
 */
public final class NeighbourJoin {
  /** A struct, because the queries' columns are often named like the table's. */
  public static final String NEIGHBOUR = "neighbour";

  private final TableAccess access;
  private final Search search;
  private final Expression query;
  private final byte[] plan;
  private final StructType neighbour;

  /**
   * Checks the search and pins its version.
   *
   * @param among a read, whose version and filters the search takes
   * @param query an array of numbers, or a text
   */
  public NeighbourJoin(
      TableAccess access, Search search, @Nullable ReadPlan among, Expression query) {
    this.access = access;
    this.search = search;
    this.query = query;
    JoinQueries none =
        query.dataType() instanceof ArrayType
            ? JoinQueries.ofVectors(new double[0][])
            : JoinQueries.ofTexts(List.of());
    try (OpenTable table = OpenTable.forQuery(access)) {
      byte[] planned = table.call(builder -> Queries.of(builder).planJoin(search, among));
      BufferAllocator allocator = table.newAllocator();
      ArrowReader found =
          table.own(builder -> Queries.of(builder).joinNeighbours(planned, none, allocator));
      List<Field> fields =
          table.call(builder -> found.getVectorSchemaRoot().getSchema().getFields());
      plan = planned;
      neighbour = SparkSchemas.of(new Schema(fields.subList(1, fields.size())));
    }
  }

  /** Refuses a length of query vectors that an index does not take. */
  public static void checkDimension(TableAccess access, String index, int length) {
    Search search = Search.vector(index, Collections.nCopies(length, 1)).select(List.of());
    try (OpenTable table = OpenTable.forQuery(access)) {
      table.call(builder -> Queries.of(builder).searchSchema(search));
    }
  }

  /**
   * Joins the rows of a plan. The result has new columns: the kept ones, and then {@link
   * #NEIGHBOUR}, with the selected columns and {@code _distance}.
   *
   * @param kept those of its columns that are wanted afterwards
   * @param ownRow the id of the row that is not the query's neighbour
   */
  public LogicalPlan over(LogicalPlan rows, List<Attribute> kept, @Nullable Expression ownRow) {
    // One struct goes in and one comes out, so no value leaves Catalyst's own form.
    List<Expression> members = new ArrayList<>();
    kept.forEach(column -> members.addAll(List.of(text(column.name()), column)));
    members.addAll(List.of(text("query"), query));
    if (ownRow != null) {
      members.addAll(List.of(text("own_row"), ownRow));
    }
    CreateNamedStruct asked = new CreateNamedStruct(seq(members));
    StructType pair =
        new StructType().add("asked", asked.dataType(), false).add(NEIGHBOUR, neighbour);
    Attribute joined = column("joined", pair, false, Metadata.empty());
    LogicalPlan pairs =
        new MapPartitions(
            new NeighbourTask(access, search, plan, asked.dataType(), ownRow != null, neighbour),
            joined,
            new Project(seq(List.of(Catalyst.named(asked, "asked"))), rows));

    List<Expression> values = new ArrayList<>();
    List<Attribute> output = new ArrayList<>();
    for (Attribute own : kept) {
      values.add(member(member(joined, 0), values.size()));
      output.add(column(own.name(), own.dataType(), own.nullable(), own.metadata()));
    }
    values.add(member(joined, 1));
    output.add(column(NEIGHBOUR, neighbour, true, Metadata.empty()));
    // Spark's operators need rows in binary form, which the pairs are not. A projection would give
    // those too, but Spark merges it with others and moves operators below it.
    return new Expand(seq(List.of(seq(values))), seq(output), pairs);
  }

  private static Attribute column(String name, DataType type, boolean nullable, Metadata metadata) {
    return new AttributeReference(
        name, type, nullable, metadata, NamedExpression.newExprId(), seq(List.of()));
  }

  private static Expression text(String value) {
    return new Literal(UTF8String.fromString(value), DataTypes.StringType);
  }

  /** A struct's member. */
  public static Expression member(Expression struct, int place) {
    return new GetStructField(struct, place, Option.empty());
  }
}
