package io.lanceindexer.internal.jni;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.DoubleBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.OptionalInt;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/** One batch of a join's queries, as the native library takes it. */
public final class JoinQueries {
  /** How {@code search/join.rs} names a bad query. */
  private static final Pattern PLACE = Pattern.compile("query (\\d+) of the join");

  final double[] values;
  final int[] lengths;
  final byte @Nullable [][] texts;
  final long @Nullable [] ownRows;

  private JoinQueries(
      double[] values, int[] lengths, byte @Nullable [][] texts, long @Nullable [] ownRows) {
    this.values = values;
    this.lengths = lengths;
    this.texts = texts;
    this.ownRows = ownRows;
  }

  public static JoinQueries ofVectors(double[][] vectors) {
    int[] lengths = Arrays.stream(vectors).mapToInt(vector -> vector.length).toArray();
    double[] values = new double[Arrays.stream(lengths).reduce(0, Math::addExact)];
    Arrays.stream(vectors).forEachOrdered(DoubleBuffer.wrap(values)::put);
    return new JoinQueries(values, lengths, null, null);
  }

  public static JoinQueries ofTexts(List<String> texts) {
    byte[][] bytes = texts.stream().map(text -> text.getBytes(UTF_8)).toArray(byte[][]::new);
    return new JoinQueries(new double[0], new int[0], bytes, null);
  }

  /** The same queries, each with the id of a row that is not its neighbour. */
  public JoinQueries excluding(long[] rowIds) {
    return new JoinQueries(values, lengths, texts, rowIds);
  }

  /** The place in its batch of the query that an error refuses, if it refuses one. */
  public static OptionalInt placeIn(Throwable error) {
    Matcher place = PLACE.matcher(String.valueOf(error.getMessage()));
    return place.find() ? OptionalInt.of(Integer.parseInt(place.group(1))) : OptionalInt.empty();
  }

  /** That error's message, with another name for the query than its place. */
  public static String renamed(Throwable error, String name) {
    Matcher place = PLACE.matcher(String.valueOf(error.getMessage()));
    return place.replaceFirst(Matcher.quoteReplacement(name));
  }
}
