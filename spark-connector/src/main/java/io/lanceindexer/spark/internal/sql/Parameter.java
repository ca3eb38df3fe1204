package io.lanceindexer.spark.internal.sql;

import java.util.Map;
import java.util.Optional;
import org.apache.spark.sql.types.DataType;
import org.jspecify.annotations.Nullable;

/** A parameter of a procedure or a table function. */
public final class Parameter {
  private final String name;
  private final DataType type;
  private final String comment;
  private final boolean isRequired;

  /** A Boolean, an Integer or an empty map. Without one, NULL stands for "not given". */
  final @Nullable Object byDefault;

  private Parameter(
      String name, String type, String comment, boolean isRequired, @Nullable Object byDefault) {
    this.name = name;
    this.type = DataType.fromDDL(type);
    this.comment = comment;
    this.isRequired = isRequired;
    this.byDefault = byDefault;
  }

  public static Parameter required(String name, String type, String comment) {
    return new Parameter(name, type, comment, /* isRequired= */ true, null);
  }

  public static Parameter optional(String name, String type, String comment) {
    return new Parameter(name, type, comment, /* isRequired= */ false, null);
  }

  public Parameter byDefault(Object value) {
    return new Parameter(name, type.sql(), comment, /* isRequired= */ false, value);
  }

  public String name() {
    return name;
  }

  public DataType type() {
    return type;
  }

  public String comment() {
    return comment;
  }

  boolean isRequired() {
    return isRequired;
  }

  boolean takesNull() {
    return !isRequired && byDefault == null;
  }

  /** The default as SQL, unless an argument is required. */
  public Optional<String> defaultSql() {
    String value = byDefault instanceof Map ? "map()" : String.valueOf(byDefault);
    return isRequired ? Optional.empty() : Optional.of("CAST(" + value + " AS " + type.sql() + ")");
  }
}
