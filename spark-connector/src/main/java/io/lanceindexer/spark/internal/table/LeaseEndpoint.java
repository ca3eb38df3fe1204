package io.lanceindexer.spark.internal.table;

import io.lanceindexer.LocationSupplier;
import io.lanceindexer.StorageException;
import io.lanceindexer.TableLocation;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.util.Objects;
import java.util.UUID;
import org.apache.commons.lang3.SerializationUtils;
import org.apache.spark.SparkEnv;
import org.apache.spark.rpc.RpcCallContext;
import org.apache.spark.rpc.RpcEndpoint;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.util.RpcUtils;
import org.jspecify.annotations.Nullable;
import scala.PartialFunction;
import scala.reflect.ClassTag;
import scala.runtime.AbstractPartialFunction;
import scala.runtime.BoxedUnit;

/**
 * Hands running tasks the keys of a {@link Lease}, over the channel that Spark authenticates and
 * encrypts. Executors so need neither the catalog's token nor a route to it.
 *
 * <p>Spark reads messages without the application's jars. So a question is a lease's id, and its
 * answer the bytes of a location or the text of a failure.
 */
final class LeaseEndpoint implements RpcEndpoint {
  private static @Nullable LeaseEndpoint serving;

  private final String name = "lance-indexer-" + UUID.randomUUID();
  private final RpcEnv driver;

  private LeaseEndpoint(RpcEnv driver) {
    this.driver = driver;
  }

  /** Starts the endpoint if this application has none yet, and gives tasks the way to it. */
  static synchronized LocationSupplier supplierOf(Lease lease) {
    RpcEnv driver = SparkEnv.get().rpcEnv();
    if (serving == null || serving.driver != driver) {
      serving = new LeaseEndpoint(driver);
      driver.setupEndpoint(serving.name, serving);
    }
    return new FromDriver(serving.name, lease.id);
  }

  private static final class FromDriver implements LocationSupplier {
    private static final long serialVersionUID = 1L;

    private final String endpoint;
    private final String lease;

    FromDriver(String endpoint, String lease) {
      this.endpoint = endpoint;
      this.lease = lease;
    }

    @Override
    public TableLocation get() {
      Object answer;
      try {
        SparkEnv process = Objects.requireNonNull(SparkEnv.get(), "the application has ended");
        answer =
            RpcUtils.makeDriverRef(endpoint, process.conf(), process.rpcEnv())
                .askSync(lease, ClassTag.Object());
        if (answer instanceof byte[]) {
          return read((byte[]) answer);
        }
      } catch (Exception e) {
        answer = e;
      }
      throw new StorageException("the driver cannot renew the table's keys: " + answer);
    }
  }

  private static TableLocation read(byte[] bytes) throws IOException, ClassNotFoundException {
    try (ObjectInputStream in = new ObjectInputStream(new ByteArrayInputStream(bytes))) {
      return (TableLocation) in.readObject();
    }
  }

  @Override
  public RpcEnv rpcEnv() {
    return driver;
  }

  @Override
  public PartialFunction<Object, BoxedUnit> receiveAndReply(RpcCallContext caller) {
    return new AbstractPartialFunction<>() {
      @Override
      public boolean isDefinedAt(Object question) {
        return question instanceof String;
      }

      @Override
      public BoxedUnit apply(Object id) {
        Lease.withId((String) id)
            .ifPresentOrElse(
                lease -> answer(lease, caller), () -> caller.reply("it has forgotten the table"));
        return BoxedUnit.UNIT;
      }
    };
  }

  @SuppressWarnings("FutureReturnValueIgnored")
  private static void answer(Lease lease, RpcCallContext caller) {
    lease
        .fresh()
        .<Object>thenApply(SerializationUtils::serialize)
        .exceptionally(failure -> String.valueOf(failure.getMessage()))
        .thenAccept(caller::reply);
  }
}
