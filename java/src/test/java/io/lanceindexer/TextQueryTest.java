package io.lanceindexer;

import static io.lanceindexer.TextQuery.bool;
import static io.lanceindexer.TextQuery.boost;
import static io.lanceindexer.TextQuery.match;
import static io.lanceindexer.TextQuery.phrase;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.testing.LanceExtension;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class TextQueryTest {
  private static List<String> found(DistributedIndexBuilder table, TextQuery query) {
    return table.searchAsJson(Search.structured("words", query)).stream()
        .map(row -> Json.parse(row).getString("value"))
        .collect(Collectors.toList());
  }

  @Test
  void everyClauseAndSettingReachesTheSearch(@TempDir Path folder) {
    String uri = Tables.ofValues(folder, "['red fox', 'red quick fox', 'red hen', 'grey wolf']");
    try (DistributedIndexBuilder table = DistributedIndexBuilder.open(uri)) {
      table.execute(IndexConfig.of("words", "value", "fts").option("with_position", true));

      assertThat(found(table, match("red hen").allWords())).containsExactly("red hen");
      assertThat(found(table, match("\"wolf\"}}\\"))).containsExactly("grey wolf");
      assertThat(found(table, match("golf").fuzziness(1).maxExpansions(5))).hasSize(1);
      assertThat(found(table, match("golf").fuzziness(1).prefixLength(1))).isEmpty();
      assertThat(found(table, match("quack").autoFuzziness())).containsExactly("red quick fox");
      assertThat(found(table, phrase("red fox"))).containsExactly("red fox");
      assertThat(found(table, phrase("red fox").slop(1))).hasSize(2);
      assertThat(found(table, bool().must(match("red")).must(match("fox")).mustNot(match("quick"))))
          .containsExactly("red fox");
      assertThat(found(table, bool().should(match("hen"), match("wolf").boost(9))))
          .containsExactly("grey wolf", "red hen");
      assertThat(found(table, boost(match("red"), match("hen")).negativeBoost(0.2)))
          .containsExactly("red fox", "red quick fox", "red hen");

      assertThatThrownBy(() -> found(table, bool().mustNot(match("hen"))))
          .hasMessageContaining("needs a must or a should");
      assertThatThrownBy(() -> match("hen").boost(Double.NaN))
          .isInstanceOf(InvalidInputException.class);
    }
  }
}
