package io.lanceindexer.internal.engine;

/** The parent of the public builder, by which connectors reach its {@link Worker}. */
public abstract class WorkerOwner {
  final Worker worker;

  /** Whoever closes the builder closes the worker's table. */
  protected WorkerOwner(Worker worker) {
    this.worker = worker;
  }
}
