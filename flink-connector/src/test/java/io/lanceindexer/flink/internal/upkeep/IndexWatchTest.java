package io.lanceindexer.flink.internal.upkeep;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import org.junit.jupiter.api.Test;

class IndexWatchTest {
  private final IndexWatch watch =
      new IndexWatch(new KeptIndex(IndexConfig.of("i", "id", "btree"), 50), 100, 1000);

  @Test
  void aRoundIsDueAtEnoughRowsOrEnoughAgeAndNeverBesideAnother() {
    watch.observe(0, 1, 0);
    assertThat(watch.isDue(1_000_000)).isFalse();
    watch.observe(1, 1, 10);
    watch.observe(99, 1, 500);
    assertThat(watch.isDue(1009)).isFalse();
    assertThat(watch.isDue(1010)).isTrue();
    watch.observe(100, 1, 600);
    assertThat(watch.isDue(600)).isTrue();
    watch.start(600);
    assertThat(watch.isDue(5000)).isFalse();
  }

  @Test
  void rowsThatCameDuringARoundAreAsOldAsTheRound() {
    watch.observe(100, 1, 0);
    watch.start(300);
    watch.succeed();
    watch.observe(5, 2, 900);
    assertThat(watch.lag(900)).isEqualTo(600);
  }

  @Test
  void aMissingIndexWaitsForItsMinimumAndThenForMoreThanWereTooFew() {
    watch.observe(49, 0, 0);
    assertThat(watch.isDue(5000)).isFalse();
    watch.observe(50, 0, 0);
    assertThat(watch.isDue(5000)).isTrue();
    watch.start(5000);
    watch.waitForRows("too few");
    assertThat(watch.isDue(9000)).isFalse();
    watch.observe(51, 0, 9000);
    assertThat(watch.isDue(9000)).isTrue();
  }

  @Test
  void failuresDoubleThePauseUpToFiveMinutes() {
    watch.observe(100, 1, 0);
    for (int failures = 0; failures < 70; failures++) {
      watch.fail("no space", 0);
      long pause = (long) Math.min(300_000, 1000 * Math.pow(2, failures));
      assertThat(watch.isDue(pause - 1)).isFalse();
      assertThat(watch.isDue(pause)).isTrue();
    }
  }
}
