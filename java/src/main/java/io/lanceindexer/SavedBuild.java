package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeLibrary;
import java.io.Serializable;
import java.util.Collection;
import java.util.List;

/** A build that lacks only its commit. */
public final class SavedBuild implements Serializable {
  private static final long serialVersionUID = 1L;

  private final Plan plan;
  private final List<SegmentResult> segments;

  /** A plan with its merged segments. */
  public SavedBuild(Plan plan, Collection<SegmentResult> segments) {
    this.plan = plan;
    this.segments = List.copyOf(segments);
  }

  /** Reads what {@link #toBytes} gave, and refuses it if it is damaged or of a newer version. */
  public static SavedBuild fromBytes(byte[] bytes) {
    JsonObject parts = Encoded.describe("saved_build", bytes);
    return new SavedBuild(
        new Plan(Encoded.utf8(parts.getString("plan"))),
        Json.list(parts, "segments", text -> SegmentResult.fromBytes(Encoded.utf8(text))));
  }

  /** The form to store, which {@code lance-indexer commit} takes. It holds no credentials. */
  public byte[] toBytes() {
    NativeLibrary.load(LanceIndexerException::new);
    return Native.writeSavedBuild(plan.bytes, Encoded.bytesOf(segments));
  }

  /** The build's plan. */
  public Plan plan() {
    return plan;
  }

  /** The merged segments. */
  public List<SegmentResult> segments() {
    return segments;
  }
}
