package io.lanceindexer.spark.internal.read;

import org.apache.spark.sql.connector.catalog.MetadataColumn;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;

/** The metadata column that has Lance's id of each row. */
public final class RowId implements MetadataColumn {
  public static final String NAME = "_rowid";

  RowId() {}

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public DataType dataType() {
    return DataTypes.LongType;
  }

  @Override
  public boolean isNullable() {
    return false;
  }

  @Override
  public String comment() {
    return "The row's stable id if the table has those, and else its address";
  }
}
