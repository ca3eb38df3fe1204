package io.lanceindexer.spark.internal.table;

import io.lanceindexer.TableLocation;
import io.lanceindexer.TableSettings;
import io.lanceindexer.spark.internal.hadoop.HadoopStorage;
import java.io.Serializable;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * All that an executor needs to open a table. It holds credentials, so it travels inside tasks and
 * never as an option, and has no {@code toString}. A catalog's own token stays on the driver.
 */
public final class TableAccess implements Serializable {
  private static final long serialVersionUID = 1L;

  private final transient @Nullable TableSettings onDriver;
  private final TableSettings inTasks;
  private final String lease;
  private final HadoopStorage hadoop;

  /** For a table that was given by its location. */
  public TableAccess(TableSettings given, HadoopStorage hadoop) {
    this(given, given, "", hadoop);
  }

  TableAccess(TableSettings onDriver, TableSettings inTasks, String lease, HadoopStorage hadoop) {
    this.onDriver = onDriver;
    this.inTasks = inTasks;
    this.lease = lease;
    this.hadoop = hadoop;
  }

  /** The given settings, completed by Hadoop's. Each call reads Hadoop's key stores anew. */
  public TableSettings settings() {
    Map<String, String> options = new HashMap<>(hadoop.complete(givenOptions()));
    // The builder has the vended ones already, and renews them.
    options.keySet().removeAll(vended().keySet());
    return (onDriver == null ? inTasks : onDriver).storageOptions(options);
  }

  /** Refuses the settings of Hadoop that a write would drop, and a read does not depend on. */
  public void checkWritable() {
    hadoop.checkWritable(givenOptions());
  }

  /** Differs whenever the table would be opened with other credentials. */
  public List<Object> credentials() {
    return List.of(lease, settings().storageOptions());
  }

  /** What tells a named table from others, beside its settings. Keys that renew do not. */
  List<Object> identity() {
    return inTasks
        .location()
        .map(at -> List.<Object>of(lease, at.expiresAt().isPresent() ? at.uri() : at))
        .orElse(List.of());
  }

  /** A catalog's keys replace Hadoop's, as the user's do. */
  private Map<String, String> givenOptions() {
    Map<String, String> given = new HashMap<>(inTasks.storageOptions());
    given.putAll(vended());
    return given;
  }

  private Map<String, String> vended() {
    return inTasks.location().map(TableLocation::storageOptions).orElse(Map.of());
  }
}
