package io.lanceindexer.flink;

import static java.util.stream.Collectors.joining;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.Serializable;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;

/** A seeded changelog, and the rows that a map holds after it. Each row names its change. */
final class Changes implements Serializable {
  static final RowType TYPE = Events.rowType("change BIGINT, id BIGINT, shop STRING, text STRING");
  static final TypeInformation<RowData> ROWS = InternalTypeInfo.of(TYPE);
  private static final long serialVersionUID = 1L;

  /** A key changes only to another of its lane, so that lanes can run side by side. */
  private static final int LANES = 8;

  private static final int KEYS = 160;

  /** The keys below this one are only ever updated. */
  private static final int LASTING = 24;

  private final boolean twoColumns;
  private final ArrayList<RowKind> kinds = new ArrayList<>();
  private final ArrayList<Integer> keys = new ArrayList<>();
  private final TreeMap<Integer, Integer> model = new TreeMap<>();

  /**
   * A longer changelog of one seed begins with the shorter. With {@code twoColumns}, neither {@code
   * shop} nor {@code id} is unique alone.
   */
  Changes(long seed, int atLeast, boolean twoColumns) {
    this.twoColumns = twoColumns;
    Random random = new Random(seed);
    while (size() < atLeast) {
      int key = random.nextInt(random.nextBoolean() ? KEYS : 2 * LASTING);
      int choice = random.nextInt(key < LASTING ? 3 : 7);
      if (choice == 0) {
        add(RowKind.INSERT, key);
      } else if (choice == 1) {
        add(RowKind.UPDATE_AFTER, key);
      } else if (choice == 2) {
        add(RowKind.UPDATE_BEFORE, key);
        add(RowKind.UPDATE_AFTER, key);
      } else if (choice == 3) {
        add(RowKind.UPDATE_BEFORE, key);
        add(RowKind.UPDATE_AFTER, key % LANES + LANES * random.nextInt(KEYS / LANES));
      } else {
        add(choice == 4 ? RowKind.UPDATE_BEFORE : RowKind.DELETE, key);
      }
    }
  }

  private void add(RowKind kind, int key) {
    if (removes(kind)) {
      model.remove(key);
    } else {
      model.put(key, size());
    }
    kinds.add(kind);
    keys.add(key);
  }

  private static boolean removes(RowKind kind) {
    return kind == RowKind.DELETE || kind == RowKind.UPDATE_BEFORE;
  }

  int size() {
    return kinds.size();
  }

  int lane(long position) {
    return keys.get((int) position) % LANES;
  }

  /** The first position from this one on that is the second half of an update of a lasting key. */
  int nextHalf(int position) {
    while (kinds.get(position - 1) != RowKind.UPDATE_BEFORE || keys.get(position - 1) >= LASTING) {
      position++;
    }
    return position;
  }

  /** The first position from this one on that follows no {@code UPDATE_BEFORE}. */
  int nextWhole(int position) {
    while (kinds.get(position - 1) == RowKind.UPDATE_BEFORE) {
      position++;
    }
    return position;
  }

  private long id(int key) {
    return twoColumns ? key / 4 : key;
  }

  private static String shop(int key) {
    return "é'" + key % 4;
  }

  /** A row that removes a key has nothing else. */
  RowData row(long position) {
    RowKind kind = kinds.get((int) position);
    int key = keys.get((int) position);
    StringData shop = StringData.fromString(shop(key));
    return removes(kind)
        ? GenericRowData.ofKind(kind, null, id(key), twoColumns ? shop : null, null)
        : GenericRowData.ofKind(
            kind, position, id(key), shop, StringData.fromString("word" + position % 5));
  }

  LanceSink sink(Path table) {
    List<String> key = twoColumns ? List.of("shop", "id") : List.of("id");
    return LanceSink.to(table.toString(), TYPE).primaryKey(key.toArray(String[]::new));
  }

  /** Stock Lance reads the model's rows. */
  void assertRows(Path table) {
    String expected =
        model.entrySet().stream()
            .sorted(Map.Entry.comparingByValue())
            .map(row -> row.getValue() + " " + id(row.getKey()) + " " + shop(row.getKey()))
            .collect(joining("\n"));
    assertThat(
            Events.python(
                table,
                "for row in t.to_table().sort_by('change').to_pylist():",
                "    assert row['text'] == f'word{row[\"change\"] % 5}', row",
                "    print(row['change'], row['id'], row['shop'])"))
        .isEqualTo(expected);
  }

  /** No version has a key twice, or lacks one that was only updated. */
  void assertEveryVersion(Path table) {
    Events.python(
        table,
        "lasting = set()",
        "for version in sorted(v['version'] for v in t.versions()):",
        "    rows = t.checkout_version(version).to_table(columns=['id', 'shop']).to_pylist()",
        "    keys = [(row['id'], row['shop']) for row in rows]",
        "    assert len(keys) == len(set(keys)), (version, sorted(keys))",
        "    assert lasting <= set(keys), (version, lasting - set(keys))",
        "    lasting = {key for key in keys if key[0] < " + id(LASTING) + "}");
  }
}
