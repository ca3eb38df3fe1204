package io.lanceindexer.spark.internal.table;

import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.spark.sql.connector.expressions.Expressions;
import org.apache.spark.sql.connector.expressions.NamedReference;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;

/**
 * Translates between Spark's column references and Lance's paths. The two quote alike, but differ
 * in which names need quotes, so every name gets them.
 */
public final class ColumnPaths {
  private static final Pattern NAME = Pattern.compile("`((?:[^`]|``)*)`|([^.]+)");

  private ColumnPaths() {}

  /** Spark calls a list's item {@code element}, and Lance's paths may leave the item out. */
  public static String toLance(NamedReference column, StructType schema) {
    List<String> names = new ArrayList<>();
    DataType parent = schema;
    for (String name : column.fieldNames()) {
      if (parent instanceof ArrayType) {
        parent = ((ArrayType) parent).elementType();
      } else {
        names.add(name);
        if (parent instanceof StructType && ((StructType) parent).getFieldIndex(name).isDefined()) {
          parent = ((StructType) parent).apply(name).dataType();
        }
      }
    }
    return quoted(names);
  }

  public static NamedReference toSpark(String path) {
    List<String> names = new ArrayList<>();
    for (Matcher name = NAME.matcher(path); name.find(); ) {
      names.add(name.group(1) == null ? name.group(2) : name.group(1).replace("``", "`"));
    }
    return Expressions.column(quoted(names));
  }

  /** The path of the column that these names lead to. */
  public static String quoted(List<String> names) {
    return names.stream()
        .map(name -> "`" + name.replace("`", "``") + "`")
        .collect(Collectors.joining("."));
  }
}
