package io.lanceindexer;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeLibrary;
import java.io.Serializable;
import java.util.Arrays;
import java.util.Collection;
import org.jspecify.annotations.Nullable;

/** A versioned, checksummed value that only the native library reads. It holds no credentials. */
abstract class Encoded implements Serializable {
  private static final long serialVersionUID = 1L;

  /** Never changed, and never handed to a caller. */
  final byte[] bytes;

  Encoded(byte[] bytes) {
    this.bytes = bytes;
  }

  /** Checks bytes as one of the documents of {@code values.rs}, and reads what Java needs of it. */
  static JsonObject describe(String document, byte[] bytes) {
    NativeLibrary.load(LanceIndexerException::new);
    return Json.parse(Native.describe(JsonWriter.string(document), bytes));
  }

  /** The bytes of a document that a report holds. */
  static byte[] utf8(Object text) {
    return text.toString().getBytes(UTF_8);
  }

  static byte[][] bytesOf(Collection<? extends Encoded> values) {
    return values.stream().map(value -> value.bytes).toArray(byte[][]::new);
  }

  /** The form to store or send, which {@code fromBytes} reads. */
  public byte[] toBytes() {
    return bytes.clone();
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Encoded && Arrays.equals(bytes, ((Encoded) other).bytes);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(bytes);
  }
}
