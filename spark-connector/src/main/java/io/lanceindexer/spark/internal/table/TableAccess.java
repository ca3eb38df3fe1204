package io.lanceindexer.spark.internal.table;

import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import java.io.Serializable;

/**
 * All that an executor needs to open a table. It holds credentials, so it travels inside tasks and
 * never as an option, and has no {@code toString}.
 */
public final class TableAccess implements Serializable {
  private static final long serialVersionUID = 1L;

  private final TableSettings given;
  private final HadoopStorage hadoop;

  public TableAccess(TableSettings given, HadoopStorage hadoop) {
    this.given = given;
    this.hadoop = hadoop;
  }

  /** The given settings, completed by Hadoop's. Each call reads Hadoop's key stores anew. */
  public TableSettings settings() {
    return given.storageOptions(hadoop.complete(given.storageOptions()));
  }

  /** Refuses the settings of Hadoop that a write would drop, and a read does not depend on. */
  public void checkWritable() {
    hadoop.checkWritable(given.storageOptions());
  }
}
