package io.lanceindexer.spark.internal.search;

import static io.lanceindexer.spark.internal.task.ScalaCollections.list;
import static io.lanceindexer.spark.internal.task.ScalaCollections.seq;

import io.lanceindexer.Search;
import io.lanceindexer.internal.jni.JoinQueries;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.spark.internal.arrow.SparkSchemas;
import io.lanceindexer.spark.internal.table.OpenTable;
import io.lanceindexer.spark.internal.table.TableAccess;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.types.pojo.Schema;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.AttributeReference;
import org.apache.spark.sql.catalyst.expressions.CreateNamedStruct;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.GetStructField;
import org.apache.spark.sql.catalyst.expressions.Literal;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.MapPartitions;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.types.ArrayType;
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

  /** The selected columns, and then {@code _distance}. */
  public StructType neighbourType() {
    return neighbour;
  }

  /**
   * Joins the rows of a plan.
   *
   * @param kept those of its columns that are wanted afterwards
   * @param ownRow the id of the row that is not the query's neighbour
   */
  public Joined over(LogicalPlan rows, List<Attribute> kept, @Nullable Expression ownRow) {
    // One struct goes in and one comes out, so no value leaves Catalyst's own form.
    List<Expression> members = new ArrayList<>();
    kept.forEach(column -> members.addAll(List.of(text(column.name()), column)));
    members.addAll(List.of(text("query"), query));
    if (ownRow != null) {
      members.addAll(List.of(text("own_row"), ownRow));
    }
    CreateNamedStruct asked = new CreateNamedStruct(seq(members));
    StructType pair =
        new StructType().add("asked", asked.dataType(), false).add("neighbour", neighbour);
    return new Joined(
        new MapPartitions(
            new NeighbourTask(access, search, plan, asked.dataType(), ownRow != null, neighbour),
            new AttributeReference(
                "joined",
                pair,
                false,
                Metadata.empty(),
                NamedExpression.newExprId(),
                seq(List.of())),
            new Project(seq(List.of(named(asked, "asked", Metadata.empty()))), rows)));
  }

  private static Expression text(String value) {
    return new Literal(UTF8String.fromString(value), DataTypes.StringType);
  }

  /** A new column. */
  public static NamedExpression named(Expression value, String name, Metadata metadata) {
    return alias(value, name, metadata, NamedExpression.newExprId(), List.of());
  }

  /** A value that takes the place of a column, for the nodes that refer to that. */
  public static NamedExpression standingFor(Attribute column, Expression value) {
    return alias(
        value, column.name(), column.metadata(), column.exprId(), list(column.qualifier()));
  }

  private static NamedExpression alias(
      Expression value, String name, Metadata metadata, ExprId id, List<String> qualifier) {
    return new Alias(value, name, id, seq(qualifier), Option.apply(metadata), seq(List.of()));
  }

  /** A struct's member. */
  public static Expression member(Expression struct, int place) {
    return new GetStructField(struct, place, Option.empty());
  }

  /** The joined rows. A projection must stand above them, since they are not in binary form. */
  public static final class Joined {
    private final MapPartitions plan;

    private Joined(MapPartitions plan) {
      this.plan = plan;
    }

    public LogicalPlan plan() {
      return plan;
    }

    /** One of the kept columns. */
    public Expression kept(int place) {
      return member(member(plan.outputObjAttr(), 0), place);
    }

    public Expression neighbour() {
      return member(plan.outputObjAttr(), 1);
    }
  }
}
