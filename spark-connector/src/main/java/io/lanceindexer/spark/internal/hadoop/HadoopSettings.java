package io.lanceindexer.spark.internal.hadoop;

import io.lanceindexer.StorageException;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.function.Function;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.alias.CredentialProvider;
import org.apache.hadoop.security.alias.CredentialProviderFactory;
import org.jspecify.annotations.Nullable;

/** Looks settings up in Hadoop's configuration and its key stores, by a connector's precedence. */
final class HadoopSettings {
  private static final String KEY_STORES = CredentialProviderFactory.CREDENTIAL_PROVIDER_PATH;

  private final Configuration hadoop = new Configuration(false);

  /** Opened once, where {@link Configuration#getPassword} would open them for each name. */
  private @Nullable List<CredentialProvider> keyStores;

  HadoopSettings(Map<String, String> settings) {
    settings.forEach(hadoop::set);
  }

  /** Puts a connector's own key stores before Hadoop's. It must precede the first secret. */
  void prependKeyStores(String paths) {
    String others = hadoop.getTrimmed(KEY_STORES, "");
    hadoop.set(KEY_STORES, others.isEmpty() ? paths : paths + "," + others);
  }

  /**
   * One connector's settings for one table. Each pattern has a {@code *} where a key goes.
   *
   * @param specific the patterns for the table's bucket or account, by precedence
   * @param general the patterns for all tables, which come after those
   */
  Scope scope(List<String> specific, List<String> general) {
    return new Scope(specific, general);
  }

  private @Nullable String password(String name) {
    try {
      if (keyStores == null) {
        keyStores = CredentialProviderFactory.getProviders(hadoop);
      }
      for (CredentialProvider store : keyStores) {
        CredentialProvider.CredentialEntry entry = store.getCredentialEntry(name);
        if (entry != null) {
          return new String(entry.getCredential());
        }
      }
    } catch (IOException e) {
      throw new StorageException("cannot read " + name + " from Hadoop's key stores: " + e);
    }
    return hadoop.getBoolean(CredentialProvider.CLEAR_TEXT_FALLBACK, true)
        ? hadoop.get(name)
        : null;
  }

  /** Where several keys are given, they are one setting's names, the newest first. */
  final class Scope {
    private final List<String> specific;
    private final List<String> general;

    private Scope(List<String> specific, List<String> general) {
      this.specific = specific;
      this.general = general;
    }

    Optional<Setting> get(String... keys) {
      return find(keys, hadoop::get);
    }

    /** Looks in the key stores first, as the connectors do. */
    Optional<Setting> secret(String... keys) {
      return find(keys, HadoopSettings.this::password);
    }

    /** The setting, if it is {@code true}. */
    Optional<Setting> enabled(String key) {
      return get(key).filter(setting -> setting.is("true"));
    }

    /** The settings whose keys start with {@code prefix}, by the rest of their keys. */
    Map<String, Setting> startingWith(String prefix) {
      Map<String, Setting> found = new TreeMap<>();
      for (String pattern : general) {
        for (String rest : hadoop.getPropsWithPrefix(pattern.replace("*", prefix)).keySet()) {
          get(prefix + rest).ifPresent(setting -> found.put(rest, setting));
        }
      }
      return found;
    }

    /** A bucket's old name for a setting wins over the general new one. */
    private Optional<Setting> find(String[] keys, Function<String, @Nullable String> read) {
      for (List<String> patterns : List.of(specific, general)) {
        for (String key : keys) {
          for (String pattern : patterns) {
            String name = pattern.replace("*", key);
            String value = read.apply(name);
            if (value != null && !value.isBlank()) {
              return Optional.of(new Setting(name, value.trim()));
            }
            // An empty value exempts one bucket from a general setting.
            if (value != null && specific.contains(pattern)) {
              return Optional.empty();
            }
          }
        }
      }
      return Optional.empty();
    }
  }
}
