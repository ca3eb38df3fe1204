package io.lanceindexer.internal.append;

import com.grack.nanojson.JsonWriter;
import java.io.Serializable;
import org.jspecify.annotations.Nullable;

/** What a job asks of its table besides its columns. Rust's {@code write::Setup} defines each. */
public final class Setup implements Serializable {
  private static final long serialVersionUID = 1L;

  private final boolean stableRowIds;
  private final @Nullable String fileVersion;
  private final boolean addColumns;

  /** The first two apply to a new table alone. */
  public Setup(boolean stableRowIds, @Nullable String fileVersion, boolean addColumns) {
    this.stableRowIds = stableRowIds;
    this.fileVersion = fileVersion;
    this.addColumns = addColumns;
  }

  String toJson() {
    return JsonWriter.string()
        .object()
        .value("stable_row_ids", stableRowIds)
        .value("file_version", fileVersion)
        .value("add_columns", addColumns)
        .end()
        .done();
  }
}
