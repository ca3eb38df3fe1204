package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import java.util.List;

/** What a {@link Maintenance} did. After a dry run, what it would do, with estimated sizes. */
public final class Maintained extends Report {
  private static final long serialVersionUID = 1L;

  private Maintained(JsonObject fields) {
    super(fields);
  }

  /** Reads what {@link #toJson} gave. */
  public static Maintained fromJson(String json) {
    return new Maintained(Json.parse(json));
  }

  /** Whether it only reported. */
  public boolean dryRun() {
    return fields.getBoolean("dry_run");
  }

  /** False if the table's rows and indexes needed nothing. */
  public boolean changed() {
    return fields.getBoolean("changed");
  }

  /** The table's version afterwards. */
  public long version() {
    return fields.getLong("version");
  }

  /** How many fragments the table had. */
  public int fragmentsBefore() {
    return fields.getInt("fragments_before");
  }

  /** How many fragments it has now. */
  public int fragmentsAfter() {
    return fields.getInt("fragments_after");
  }

  /** How many fragments were rewritten. */
  public int fragmentsRemoved() {
    return compaction().getInt("fragments_removed");
  }

  /** How many fragments took their place. */
  public int fragmentsAdded() {
    return compaction().getInt("fragments_added");
  }

  /** How many fragments stay as they are, because another writer changed them meanwhile. */
  public int fragmentsSkipped() {
    return compaction().getInt("fragments_skipped");
  }

  /** The rows that the compaction read. */
  public long rowsRead() {
    return compaction().getLong("rows_read");
  }

  /** The rows that the compaction wrote. */
  public long rowsWritten() {
    return compaction().getLong("rows_written");
  }

  /** The size of the data files that the compaction read. */
  public long bytesRead() {
    return compaction().getLong("bytes_read");
  }

  /** The size of the data files that the compaction wrote. */
  public long bytesWritten() {
    return compaction().getLong("bytes_written");
  }

  /** What became of each index. */
  public List<MaintainedIndex> indexes() {
    return Json.objects(fields, "indexes", MaintainedIndex::new);
  }

  /** How many old versions were removed. */
  public int versionsRemoved() {
    return cleanup().getInt("versions_removed");
  }

  /** How many files went with them. */
  public int filesRemoved() {
    return cleanup().getInt("files_removed");
  }

  /** The size of those files. */
  public long bytesRemoved() {
    return cleanup().getLong("bytes_removed");
  }

  private JsonObject compaction() {
    return fields.getObject("compaction");
  }

  private JsonObject cleanup() {
    return fields.getObject("cleanup");
  }
}
