package io.lanceindexer.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;

import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import io.lanceindexer.testing.Pylance;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.util.CloseableIterator;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith({LanceExtension.class, Cluster.class})
class VectorSearchTest {
  private static final String POINT = "ARRAY[CAST(1 AS FLOAT), CAST(2 AS FLOAT), CAST(3 AS FLOAT)]";

  @TempDir Path folder;
  private Path table;
  private final Session session = new Session(1);

  private void write(int from, int to) {
    Pylance.run(
        String.join(
            "\n",
            "import numpy as np",
            "ids = range(int(sys.argv[2]), int(sys.argv[3]))",
            "values = np.random.default_rng(ids[0]).normal(size=3 * len(ids)).astype('float32')",
            "lance.write_dataset(pa.table({'id': ids, 'name': [str(i) for i in ids],",
            "    'v': pa.FixedSizeListArray.from_arrays(values, 3)}), sys.argv[1], mode='append')"),
        table,
        from,
        to);
  }

  @BeforeEach
  void writeAndIndex() {
    table = folder.resolve("t.lance");
    write(0, 300);
    Session.index(table, "v:ivf_flat");
    declare();
  }

  private void declare(String... options) {
    session.declare("t", "id BIGINT, name STRING, v ARRAY<FLOAT>", table, options);
  }

  private static String search(String queries, String arguments) {
    return String.format(
        "SELECT asker, id, score FROM %s AS q (asker, wanted),"
            + " LATERAL TABLE(VECTOR_SEARCH(TABLE t, DESCRIPTOR(v), q.wanted, %s))",
        queries, arguments);
  }

  private static String searchFor(String vector, String arguments) {
    return search("(SELECT id, " + vector + " AS v FROM t WHERE id = 0)", arguments);
  }

  @Test
  void theNeighboursAreThoseOfBruteForce() {
    write(300, 330);
    Events.python(table, "t.delete('id % 7 = 0')");
    declare("search.filter=id % 2 = 0", "search.nprobes=1", "vector.v.dimension=3");
    String[] expected =
        Events.python(
                table,
                "import numpy as np",
                "rows = t.to_table().to_pylist()",
                "for q in (row for row in rows if row['id'] < 60):",
                "    far = lambda row: ((np.array(row['v']) - q['v']) ** 2).sum()",
                "    for row in sorted((r for r in rows if r['id'] % 2 == 0), key=far)[:3]:",
                "        print(q['id'], row['id'], far(row))")
            .split("\n");

    List<Row> found =
        session.rows(
            search("(SELECT id, v FROM t WHERE id < 60)", "3, MAP['search.nprobes', '99']"));

    assertThat(found).hasSameSizeAs(expected);
    for (int i = 0; i < expected.length; i++) {
      String[] fields = expected[i].split(" ");
      assertThat(Session.line(found.get(i))).startsWith(fields[0] + " " + fields[1] + " ");
      assertThat(found.get(i).<Double>getFieldAs(2))
          .isCloseTo(Double.parseDouble(fields[2]), within(1e-4));
    }
  }

  @Test
  void aSearchFollowsTheTableAndOutlivesItsVersion() throws Exception {
    session.declare("fresh", "name STRING, v ARRAY<FLOAT>", table, "read.max-staleness=0s");
    session.declare("held", "id BIGINT, v ARRAY<FLOAT>", table, "read.max-staleness=1h");
    session.sql.createTemporaryView("ticks", Feed.ids(session.environment, 0));
    String query =
        "SELECT name = 'x', id = 1000 FROM (SELECT f0, "
            + POINT.replace("3 AS", "f0 + 30 AS")
            + " AS wanted FROM ticks) AS q,"
            + " LATERAL TABLE(VECTOR_SEARCH(TABLE fresh, DESCRIPTOR(v), q.wanted, 1)),"
            + " LATERAL TABLE(VECTOR_SEARCH(TABLE held, DESCRIPTOR(v), q.wanted, 1))";

    try (CloseableIterator<Row> rows = session.sql.executeSql(query).collect()) {
      Feed.release(1);
      assertThat(Session.line(rows.next())).isEqualTo("false false");

      Events.python(
          table, "t.insert(pa.table({'id': [1000], 'name': ['x'], 'v': [[1, 2, 30]]}, t.schema))");
      Feed.release(2);
      assertThat(Session.line(rows.next())).isEqualTo("true false");

      Events.python(table, "t.optimize.optimize_indices(num_indices_to_merge=1)");
      Events.compactAndClean(table);
      Feed.release(3);
      assertThat(Session.line(rows.next())).isEqualTo("true true");
    }
  }

  @Test
  void badInputIsNamed() {
    String query = searchFor(POINT, "2");
    declare("vector.v.dimension=4");
    assertThat(session.refusal(query)).contains("vector v is declared with dimension 4");
    declare("search.metric=cosine");
    assertThat(session.refusal(query)).contains("cosine", "l2");
    declare("search.index=nearest");
    assertThat(session.refusal(query)).contains("column v", "no index 'nearest'");
    declare("search.refine_factor=1000000");
    assertThat(session.refusal(query)).contains("refine_factor");

    declare();
    session.sql.executeSql("CREATE VIEW later AS SELECT * FROM t WHERE id >= 10");
    assertThat(session.refusal(query.replace("TABLE t,", "TABLE later,")))
        .contains("does not support filter");
    assertThat(session.failure(searchFor("ARRAY[CAST(1 AS FLOAT)]", "2"))).contains("dimension 1");
    assertThat(session.failure(searchFor(POINT, "100001"))).contains("100");
    assertThat(session.failure(searchFor("ARRAY[1, 2, 3]", "2"))).contains("CAST it");

    Events.python(table, "t.drop_index('by_v')");
    assertThat(session.refusal(query)).contains("column v", "no index to search");
  }

  @Test
  void aFlinkWithoutTheInterfaceStillReadsAndWrites() throws Exception {
    URL classes = LanceSink.class.getProtectionDomain().getCodeSource().getLocation();
    try (URLClassLoader older =
        new URLClassLoader(new URL[] {classes}, getClass().getClassLoader()) {
          @Override
          protected Class<?> loadClass(String name, boolean resolve) throws ClassNotFoundException {
            if (name.contains("VectorSearch")) {
              throw new ClassNotFoundException(name);
            }
            if (!name.startsWith("io.lanceindexer.flink.internal.sql.")) {
              return super.loadClass(name, resolve);
            }
            Class<?> loaded = findLoadedClass(name);
            return loaded == null ? findClass(name) : loaded;
          }
        }) {
      TableEnvironment sql =
          StreamTableEnvironment.create(
              session.environment,
              EnvironmentSettings.newInstance().withClassLoader(older).build());
      sql.executeSql(
          "CREATE TABLE t (id BIGINT) WITH ('connector' = 'lance-indexer', 'path' = '"
              + table
              + "')");

      sql.executeSql("INSERT INTO t SELECT id + 300 FROM t WHERE id < 2").await();
    }

    Events.assertIds(table, LongStream.range(0, 302));
  }

  @Test
  void theManualsExampleFindsEachQuerysOwnRow() {
    Example example = Manual.examples("sql", folder, "docs/flink-queries.md#Vector search").get(0);
    example.writeTables();
    List<String> statements = example.statements();
    session.sql.executeSql(statements.get(0));
    session.sql.executeSql(
        "CREATE TEMPORARY VIEW questions (question, wanted) AS SELECT id, embedding FROM docs WHERE"
            + " id < 4");

    List<String> lines = session.lines(statements.get(1));

    assertThat(lines).hasSize(4 * 5);
    assertThat(lines.stream().filter(line -> line.endsWith(" 0.0")).collect(Collectors.toList()))
        .containsExactly("0 0 0.0", "1 1 0.0", "2 2 0.0", "3 3 0.0");
  }
}
