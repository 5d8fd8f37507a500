// LMDB's writers take turns through a robust mutex in its lock file. One is killed inside a transaction.
#include <lmdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) || (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1), 0))

enum { WRITERS = 4, ROUNDS = 200 };

static MDB_env *open_database(void) {
  MDB_env *env;
  CHECK(mdb_env_create(&env) == 0 && mdb_env_open(env, "counts", MDB_NOSUBDIR | MDB_NOSYNC, 0600) == 0);
  return env;
}

// Adds to the count in a new transaction, which it leaves open.
static long add(MDB_env *env, long amount, MDB_txn **transaction) {
  MDB_dbi table;
  MDB_val key = {1, "n"}, value;
  CHECK(mdb_txn_begin(env, NULL, 0, transaction) == 0 && mdb_dbi_open(*transaction, NULL, 0, &table) == 0);
  char text[32];
  long count = amount + (mdb_get(*transaction, table, &key, &value) == 0 ? atol(value.mv_data) : 0);
  value = (MDB_val){sprintf(text, "%ld", count) + 1, text};
  CHECK(mdb_put(*transaction, table, &key, &value, 0) == 0);
  return count;
}

int main(void) {
  MDB_txn *transaction;
  int ready[2], status;
  char byte;
  CHECK(pipe(ready) == 0);
  pid_t victim = fork();
  if (victim == 0) {
    add(open_database(), 1000000, &transaction);
    CHECK(write(ready[1], "", 1) == 1);
    pause();
  }
  CHECK(read(ready[0], &byte, 1) == 1);
  for (int writer = 0; writer < WRITERS; writer++) {
    if (fork() != 0)
      continue;
    MDB_env *env = open_database();
    CHECK(write(ready[1], "", 1) == 1);
    for (int round = 0; round < ROUNDS; round++) {
      add(env, 1, &transaction);
      CHECK(mdb_txn_commit(transaction) == 0);
    }
    exit(0);
  }
  // They have the lock file open, so none starts it afresh. None gets on while the victim lives.
  for (int writer = 0; writer < WRITERS; writer++)
    CHECK(read(ready[0], &byte, 1) == 1);
  usleep(100000);
  CHECK(waitpid(-1, NULL, WNOHANG) == 0);
  CHECK(kill(victim, SIGKILL) == 0 && waitpid(victim, &status, 0) == victim && WIFSIGNALED(status));
  for (int writer = 0; writer < WRITERS; writer++)
    CHECK(wait(&status) > 0 && status == 0);
  printf("%ld\n", add(open_database(), 0, &transaction));
}
