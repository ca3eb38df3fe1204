package io.lanceindexer.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.InvalidInputException;
import java.io.FileInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.util.Map;

/** Reads {@code --with KEY=VALUE}, whose value may be in a file. */
final class WithOption {
  static final String FROM_FILE = " KEY=@FILE reads the value from a file.";

  /** The limit on any option's value. */
  private static final int MAX_BYTES = 256 << 20;

  private WithOption() {}

  static Map<String, String> parse(String text) {
    return parse("--with", text);
  }

  /** Reads another flag that is written the same way. */
  static Map<String, String> parse(String flag, String text) {
    Map.Entry<String, String> pair = TableCommand.pair(flag, text).entrySet().iterator().next();
    String value = pair.getValue();
    if (value.startsWith("@@")) {
      value = value.substring(1);
    } else if (value.startsWith("@")) {
      value = read(flag + " " + pair.getKey() + ": ", value.substring(1));
    }
    return Map.of(pair.getKey(), value);
  }

  /** The file may be a pipe, so its size is not asked for. */
  private static String read(String option, String file) {
    try (InputStream in = new FileInputStream(file)) {
      byte[] bytes = in.readNBytes(MAX_BYTES + 1);
      if (bytes.length > MAX_BYTES) {
        throw new InvalidInputException(
            option + file + " is larger than the limit of " + Units.size(MAX_BYTES));
      }
      return trimmed(UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString());
    } catch (CharacterCodingException e) {
      throw new InvalidInputException(option + file + " is not UTF-8 text; save it as that");
    } catch (IOException e) {
      throw new InvalidInputException(
          option + "cannot read " + e.getMessage() + "; write @@ for a value that starts with @");
    }
  }

  /** Without the byte order mark and the last line breaks, which editors add. */
  private static String trimmed(String text) {
    int start = text.startsWith("\uFEFF") ? 1 : 0;
    int end = text.length();
    while (end > start && (text.charAt(end - 1) == '\n' || text.charAt(end - 1) == '\r')) {
      end--;
    }
    return text.substring(start, end);
  }
}
