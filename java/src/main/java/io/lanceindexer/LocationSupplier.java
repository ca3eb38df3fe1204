package io.lanceindexer;

import java.io.Serializable;

/** How a worker asks its driver for fresh keys. See {@link TableSettings#forWorkers}. */
@FunctionalInterface
public interface LocationSupplier extends Serializable {
  /** What the driver's {@link DistributedIndexBuilder#location()} gives now. */
  TableLocation get();
}
