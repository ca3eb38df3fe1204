package io.lanceindexer.internal.engine;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.internal.jni.ArrowStreams;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeHandle;
import io.lanceindexer.internal.jni.NativeTable;
import java.util.List;
import java.util.function.Function;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.vector.ipc.ArrowReader;

/**
 * Takes the steps of any job on one open table. Threads may share it, and any task may run twice.
 */
public final class Worker {
  static final byte[] NO_INPUT = {};

  private final NativeTable table;
  private final long blockMemory;
  private final String spillFolder;
  private final Function<Exception, RuntimeException> unwrap;

  /**
   * A worker whose tasks each keep {@code blockMemory} bytes of blocks in memory.
   *
   * @param unwrap gives the public exception for what an engine threw
   */
  public Worker(
      NativeTable table,
      long blockMemory,
      String spillFolder,
      Function<Exception, RuntimeException> unwrap) {
    this.table = table;
    this.blockMemory = blockMemory;
    this.spillFolder = spillFolder;
    this.unwrap = unwrap;
  }

  /** The worker of a builder, which shares its caches and closes with it. */
  public static Worker of(WorkerOwner builder) {
    return builder.worker;
  }

  /** The table that it works on. */
  public NativeTable table() {
    return table;
  }

  /** The same worker on another view of its table. */
  public Worker on(NativeTable view) {
    return new Worker(view, blockMemory, spillFolder, unwrap);
  }

  /** Runs a split. */
  public Blocks split(Round round, int split) {
    return split(round.state, split);
  }

  /** Runs a split of a plan. */
  public Blocks split(byte[] plan, int split) {
    return new Blocks(new NativeHandle(() -> Native.split(table.id(), plan, split)));
  }

  /** A place for the blocks of one task. */
  public Exchange newExchange() {
    return newExchange(blockMemory);
  }

  /** A place that holds up to {@code memory} bytes of blocks, and spills the rest. */
  public Exchange newExchange(long memory) {
    return new Exchange(table, new NativeHandle(() -> Native.newExchange(memory, spillFolder)));
  }

  /** Runs a task that got no blocks. */
  public byte[] run(Round round, Task task) {
    if (round.shuffles()) {
      try (Exchange empty = newExchange()) {
        return empty.run(round, task.number());
      }
    }
    return Native.runTask(table.id(), round.state, task.number(), task.input, 0);
  }

  /** Builds a partition of a plan that has no splits. */
  public byte[] run(byte[] plan, int partition) {
    return Native.runTask(table.id(), plan, partition, NO_INPUT, 0);
  }

  /** Gives the round that follows from one result of each task, in any order. */
  public Round advance(Round round, List<byte[]> results) {
    return new Round(Native.advanceJob(table.id(), round.state, results.toArray(byte[][]::new)));
  }

  /** Concludes a job that reports JSON. A commit that has begun runs to its end. */
  public String finish(Round last) {
    return new String(Native.finishJob(table.id(), last.state), UTF_8);
  }

  /** Concludes a job that gives rows. They come in the Arrow types that every engine has. */
  public ArrowReader finishQuery(Round last, BufferAllocator allocator) {
    return ArrowStreams.read(
        allocator, stream -> Native.finishQuery(table.id(), last.state, stream));
  }

  RuntimeException unwrap(Exception failure) {
    return unwrap.apply(failure);
  }
}
