package io.lanceindexer.internal.query;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Search;
import java.util.List;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/** Makes a search of the named arguments that the command line and SQL share. */
public final class QueryChoice {
  private QueryChoice() {}

  /**
   * The search for the arguments that were given. The others are null.
   *
   * @param spelled how the caller's users write a name such as {@code vector_index}
   */
  public static Search of(
      String index,
      @Nullable String text,
      @Nullable String query,
      @Nullable List<? extends Number> vector,
      @Nullable String vectorIndex,
      UnaryOperator<String> spelled) {
    Search words = null;
    if (text != null && query == null) {
      words = Search.text(index, text);
    } else if (query != null && text == null) {
      words = Search.structured(index, query);
    }
    if (words != null && vector != null && vectorIndex != null) {
      return words.andVector(vectorIndex, vector);
    }
    if (words != null && vector == null && vectorIndex == null) {
      return words;
    }
    if (vector != null && text == null && query == null && vectorIndex == null) {
      return Search.vector(index, vector);
    }
    throw new InvalidInputException(
        String.format(
            "a search takes exactly one of %1$s, %2$s and %3$s, and a hybrid search takes %1$s or"
                + " %2$s with both %3$s and %4$s",
            spelled.apply("text"),
            spelled.apply("query"),
            spelled.apply("vector"),
            spelled.apply("vector_index")));
  }
}
