package io.lanceindexer;

import static io.lanceindexer.Tables.BY_ID;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.internal.engine.Exchange;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.testing.LanceExtension;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import java.util.Random;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class StagesTest {
  @TempDir Path folder;
  private TableSettings settings;
  private DistributedIndexBuilder table;
  private Plan plan;

  @BeforeEach
  void plan() {
    settings = TableSettings.of(Tables.events(folder)).workers(2);
    table = settings.open();
    plan = table.plan(BY_ID.option("num_segments", 2).option("build_partitions", 4));
  }

  @AfterEach
  void close() {
    table.close();
  }

  @SuppressWarnings("unchecked")
  private static <T> T sent(T value) throws Exception {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
      out.writeObject(value);
    }
    return (T) new ObjectInputStream(new ByteArrayInputStream(bytes.toByteArray())).readObject();
  }

  private List<Block> blocks() {
    List<Block> blocks = new ArrayList<>();
    for (int split = 0; split < plan.splitCount(); split++) {
      try (BlockIterator cut = table.split(plan, split)) {
        cut.forEachRemaining(blocks::add);
        assertThat(cut.hasNext()).isFalse();
      }
    }
    Collections.shuffle(blocks, new Random(1));
    return blocks;
  }

  private static Iterator<Block> of(int partition, List<Block> blocks) {
    return blocks.stream().filter(block -> block.partition() == partition).iterator();
  }

  @Test
  void stagesRunOnOtherBuildersFromSerializedValuesAndMayRunTwice() throws Exception {
    List<Block> blocks = blocks();
    blocks.addAll(sent(blocks()));
    List<PartitionResult> partitions = new ArrayList<>();
    for (int partition : sent(table.remaining(plan)).partitions()) {
      try (DistributedIndexBuilder worker = sent(settings).open()) {
        worker.buildDistributedIndex(sent(plan), partition, of(partition, blocks));
        PartitionResult again =
            worker.buildDistributedIndex(
                Plan.fromBytes(plan.toBytes()), partition, of(partition, blocks));
        partitions.add(PartitionResult.fromBytes(sent(again).toBytes()));
      }
    }
    assertThat(table.remaining(plan).built()).hasSize(plan.partitionCount());
    List<SegmentResult> segments =
        List.of(table.mergeMetadata(plan, 1, partitions), table.mergeMetadata(plan, 0, partitions));
    SavedBuild saved = SavedBuild.fromBytes(sent(new SavedBuild(plan, segments)).toBytes());

    assertThat(sent(table.commitIndex(saved.plan(), saved.segments())).segments()).hasSize(2);
    assertThat(table.commitIndex(plan, segments).changed()).isFalse();
    Tables.assertByIdEqualsScan(settings.uri());

    assertThat(table.verify("by_id").isRight()).isTrue();
  }

  @Test
  void aSerializedRequestPlansTheSameBuild() throws Exception {
    Plan other =
        table.plan(sent(IndexConfig.of("other", "label", "btree").option("num_segments", 3)));
    assertThat(other.indexName()).isEqualTo("other");
    assertThat(other.segmentCount()).isEqualTo(3);
    assertThat(other.rows()).isEqualTo(Tables.ROWS);
  }

  @Test
  void anExchangeWithNoMemorySpillsAndLeavesNoFile(@TempDir Path spill) {
    List<PartitionResult> partitions = new ArrayList<>();
    try (DistributedIndexBuilder worker = settings.spillFolder(spill.toString()).open();
        Exchange exchange = Worker.of(worker).newExchange(0)) {
      blocks().forEach(block -> exchange.put(block.bytes()));
      for (int partition = 0; partition < plan.partitionCount(); partition++) {
        partitions.add(PartitionResult.fromBytes(exchange.run(plan.toBytes(), partition)));
      }
    }
    table.commitIndex(
        plan,
        List.of(
            table.mergeMetadata(plan, 0, partitions), table.mergeMetadata(plan, 1, partitions)));

    Tables.assertByIdEqualsScan(settings.uri());
    assertThat(spill).isEmptyDirectory();
  }

  @Test
  void aWithheldPartitionIsNamed() {
    List<PartitionResult> first = List.of(table.buildDistributedIndex(plan, 0, of(0, blocks())));
    assertThatThrownBy(() -> table.mergeMetadata(plan, 0, first))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("partition 1");
  }

  @Test
  void numbersOutsideThePlanAreRefused() {
    for (int number : new int[] {-1, 1000}) {
      Stream.<Runnable>of(
              () -> table.split(plan, number),
              () -> table.buildDistributedIndex(plan, number, Collections.emptyIterator()),
              () -> table.mergeMetadata(plan, number, List.of()))
          .forEach(
              call ->
                  assertThatThrownBy(call::run)
                      .isInstanceOf(InvalidInputException.class)
                      .hasMessageContaining(String.valueOf(number)));
    }
  }

  @Test
  void damagedBytesAreRefused() {
    byte[] good = plan.toBytes();
    byte[] edited = good.clone();
    edited[good.length / 2] ^= 1;
    try (Exchange exchange = Worker.of(table).newExchange(1 << 20)) {
      List<Consumer<byte[]>> readers =
          List.of(
              Plan::fromBytes,
              PartitionResult::fromBytes,
              SegmentResult::fromBytes,
              SavedBuild::fromBytes,
              bytes -> Worker.of(table).run(bytes, 0),
              exchange::put);
      for (byte[] bytes : List.of(new byte[0], Arrays.copyOf(good, good.length / 2), edited)) {
        for (Consumer<byte[]> reader : readers) {
          assertThatThrownBy(() -> reader.accept(bytes)).isInstanceOf(InvalidInputException.class);
        }
      }
    }
  }

  @Test
  void aBlockSourceThatThrowsBuildsNothing() {
    RuntimeException lost = new RuntimeException("fetch failed");
    Iterator<Block> failing =
        Stream.<Block>generate(
                () -> {
                  throw lost;
                })
            .iterator();
    assertThatThrownBy(() -> table.buildDistributedIndex(plan, 0, failing)).isSameAs(lost);
    assertThat(table.remaining(plan).built()).isEmpty();
  }

  @Test
  void closingTwiceIsHarmlessAndUseAfterCloseIsRefused() {
    Block block = blocks().get(0);
    BlockIterator cut = table.split(plan, 0);
    Exchange exchange = Worker.of(table).newExchange(1 << 20);
    for (int time = 0; time < 2; time++) {
      cut.close();
      exchange.close();
    }
    assertThatThrownBy(cut::hasNext).isInstanceOf(IllegalStateException.class);
    assertThatThrownBy(() -> exchange.put(block.bytes())).isInstanceOf(IllegalStateException.class);
    assertThatThrownBy(() -> exchange.run(plan.toBytes(), 0))
        .isInstanceOf(IllegalStateException.class);

    try (BlockIterator orphan = table.split(plan, 0)) {
      table.close();
      assertThatThrownBy(orphan::hasNext).isInstanceOf(CancelledException.class);
      assertThatThrownBy(orphan::hasNext).hasMessageContaining("run the task again");
    }
    assertThatThrownBy(table::list).isInstanceOf(IllegalStateException.class);
  }
}
