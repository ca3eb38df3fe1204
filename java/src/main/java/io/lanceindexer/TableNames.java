package io.lanceindexer;

import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Names such as {@code db.docs}, whose parts may stand in backticks. */
final class TableNames {
  private static final Pattern PART = Pattern.compile("`((?:[^`]|``)++)`|([^.`]++)");
  private static final Pattern PLAIN = Pattern.compile("[A-Za-z0-9_-]+");

  private TableNames() {}

  static List<String> parse(String text) {
    if (text.contains("/") || text.contains("\\")) {
      // It is not repeated, because a URI may hold a password.
      throw new InvalidInputException(
          "with a namespace, a table is given by a name such as db.docs, and not by a path or URI");
    }
    List<String> parts = new ArrayList<>();
    Matcher part = PART.matcher(text);
    int start = 0;
    while (part.region(start, text.length()).lookingAt()) {
      parts.add(part.group(1) == null ? part.group(2) : part.group(1).replace("``", "`"));
      if (part.end() == text.length()) {
        return List.copyOf(parts);
      }
      if (text.charAt(part.end()) != '.') {
        break;
      }
      start = part.end() + 1;
    }
    throw new InvalidInputException(
        "'" + text + "' is no table name; write it as db.docs, or db.`with.dots`");
  }

  /** As {@code table/catalog/name.rs} writes it. */
  static String format(List<String> parts) {
    return parts.stream()
        .map(part -> PLAIN.matcher(part).matches() ? part : "`" + part.replace("`", "``") + "`")
        .collect(Collectors.joining("."));
  }
}
