package io.lanceindexer.testing;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The Markdown of README.md and docs/, which the build copies onto the class path. */
public final class Manual {
  private Manual() {}

  /** A page such as {@code docs/java.md}, or one section of it: {@code README.md#Java}. */
  public static String text(String place) {
    String[] parts = place.split("#", 2);
    String page;
    try (InputStream in = Manual.class.getResourceAsStream("/manual/" + parts[0])) {
      assertNotNull(in, "no page " + parts[0]);
      page = new String(in.readAllBytes(), UTF_8);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    if (parts.length == 1) {
      return page;
    }
    Matcher section =
        Pattern.compile("(?ms)^##+ " + Pattern.quote(parts[1]) + "$(.*?)(?=^##+ |\\z)")
            .matcher(page);
    assertTrue(section.find(), "no section " + place);
    return section.group(1);
  }

  /**
   * Every code block of a language in these places, each with its own folder in {@code scratch}.
   */
  public static List<Example> examples(String language, Path scratch, String... places) {
    List<Example> examples = new ArrayList<>();
    for (String place : places) {
      Matcher block = Pattern.compile("(?ms)^```" + language + "\n(.*?)^```").matcher(text(place));
      int before = examples.size();
      while (block.find()) {
        String name = place + ", " + language + " block " + (examples.size() - before + 1);
        examples.add(
            new Example(name, block.group(1), scratch.resolve(language + examples.size())));
      }
      assertFalse(examples.size() == before, place + " has no " + language + " example");
    }
    return examples;
  }
}
