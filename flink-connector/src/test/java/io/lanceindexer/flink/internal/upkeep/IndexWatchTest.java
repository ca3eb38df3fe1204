package io.lanceindexer.flink.internal.upkeep;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.IndexConfig;
import org.junit.jupiter.api.Test;

class IndexWatchTest {
  private final IndexWatch watch =
      new IndexWatch(new KeptIndex(IndexConfig.of("i", "id", "btree"), 50), 100, 1000);

  @Test
  void aJobIsDueAtEnoughRowsOrEnoughAgeAndNeverBesideAnother() {
    watch.observe(0, 1, false, 0);
    assertThat(watch.isDue(1_000_000)).isFalse();
    watch.observe(1, 1, false, 10);
    watch.observe(99, 1, false, 500);
    assertThat(watch.isDue(1009)).isFalse();
    assertThat(watch.isDue(1010)).isTrue();
    watch.observe(100, 1, false, 600);
    assertThat(watch.isDue(600)).isTrue();
    watch.start(600);
    assertThat(watch.isDue(5000)).isFalse();
  }

  @Test
  void rowsThatCameDuringAJobAreAsOldAsTheJob() {
    watch.observe(100, 1, false, 0);
    watch.start(300);
    watch.succeed();
    watch.observe(5, 2, false, 900);
    assertThat(watch.lag(900)).isEqualTo(600);
  }

  @Test
  void aMissingIndexWaitsForItsMinimumAndThenForMoreThanWereTooFew() {
    watch.observe(49, 0, false, 0);
    assertThat(watch.isDue(5000)).isFalse();
    watch.observe(50, 0, false, 0);
    assertThat(watch.isDue(5000)).isTrue();
    watch.start(5000);
    watch.waitForRows("too few");
    assertThat(watch.isDue(9000)).isFalse();
    watch.observe(51, 0, false, 9000);
    assertThat(watch.isDue(9000)).isTrue();
  }

  @Test
  void aDamagedIndexIsDueAtOnceAndKeepsItsPauseAfterAFailure() {
    watch.observe(0, 1, true, 0);
    assertThat(watch.isDue(0)).isTrue();
    watch.fail("no space", 0);
    watch.observe(0, 1, true, 0);
    watch.fail("no space", 0);
    assertThat(watch.isDue(1999)).isFalse();
    assertThat(watch.isDue(2000)).isTrue();
  }

  @Test
  void failuresDoubleThePauseUpToFiveMinutes() {
    watch.observe(100, 1, false, 0);
    for (int failures = 0; failures < 70; failures++) {
      watch.fail("no space", 0);
      long pause = (long) Math.min(300_000, 1000 * Math.pow(2, failures));
      assertThat(watch.isDue(pause - 1)).isFalse();
      assertThat(watch.isDue(pause)).isTrue();
    }
  }
}
