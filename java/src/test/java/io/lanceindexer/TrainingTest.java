package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.internal.Driver;
import io.lanceindexer.internal.Engine;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.TrainedInRounds;
import java.io.Serializable;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class TrainingTest {
  private TableSettings settings;

  @BeforeEach
  void writeTable(@TempDir Path folder) {
    TrainedInRounds.writeTable(folder);
    settings =
        TableSettings.of(folder.toString())
            .workers(2)
            .taskMemoryBudget(TrainedInRounds.TASK_MEMORY);
  }

  @Test
  void theThreadPoolRunsTwoRoundsOfTraining() {
    List<Integer> rounds = new ArrayList<>();
    try (DistributedIndexBuilder table = settings.open()) {
      Engine pool = new ThreadPoolEngine(table, settings);
      Engine watched =
          new Engine() {
            @Override
            public <I extends Serializable> List<byte[]> run(
                String name, List<I> inputs, Task<I> task, Runnable onFinished) throws Exception {
              if (name.equals("train")) {
                rounds.add(inputs.size());
              }
              return pool.run(name, inputs, task, onFinished);
            }

            @Override
            public List<PartitionResult> shuffle(Plan plan, Remaining left, TaskCounter counter)
                throws Exception {
              return pool.shuffle(plan, left, counter);
            }
          };
      new Driver(table, watched, ProgressListener.NONE).execute(TrainedInRounds.CONFIG);
    }

    assertThat(rounds).hasSize(2).allMatch(tasks -> tasks > 1);
    TrainedInRounds.assertTrained(settings.uri());
  }

  @Test
  void aPlanRunsTheRoundsItself() {
    try (DistributedIndexBuilder table = settings.open()) {
      assertThat(table.plan(TrainedInRounds.CONFIG).rows()).isEqualTo(5000);
    }
  }
}
