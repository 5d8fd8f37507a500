// A shield's tables of handles, one for each connection. Only <occlum/shield_server.h> includes this.
//
// A handle is a slot's index below a serial number. A caller can send any word, from many threads at once, so a call
// claims its handles: no other call frees an object that it has, or gets one that it may change.
#ifndef OCCLUM_SHIELD_HANDLES_H
#define OCCLUM_SHIELD_HANDLES_H

#include <occlum/shield_wire.h>

#include <pthread.h>
#include <sys/random.h>

#define SHIELD_MAX_HANDLES 65536u

struct shield_type {
  void (*free)(void *object);
};

struct shield_slot {
  // Null in a free slot.
  const struct shield_type *type;
  void *object;
  uint32_t serial, readers, writers;
  // In a free slot, the index of the next; the list ends with the table's `used`.
  uint32_t next_free;
};

struct shield_table {
  struct shield_table *next;
  uint64_t connection;
  struct shield_slot *slots;
  uint32_t used, capacity, first_free, serial;
};

// Zeros are an unlocked mutex and an idle condition variable.
static struct shield_bucket {
  _Alignas(64) pthread_mutex_t lock;
  pthread_cond_t released;
  struct shield_table *tables;
} shield_buckets[64];

struct shield_claim {
  uint64_t handle;
  const struct shield_type *type;
  enum { SHIELD_SHARED, SHIELD_EXCLUSIVE, SHIELD_FREED } use;
  void *object;
};

static struct shield_bucket *shield_lock_bucket(uint64_t connection) {
  struct shield_bucket *bucket = &shield_buckets[connection % (sizeof shield_buckets / sizeof *shield_buckets)];
  pthread_mutex_lock(&bucket->lock);
  return bucket;
}

// The link to the connection's table, or the null one at the end of the list.
static struct shield_table **shield_find_table(struct shield_bucket *bucket, uint64_t connection) {
  struct shield_table **link = &bucket->tables;
  while (*link && (*link)->connection != connection)
    link = &(*link)->next;
  return link;
}

static struct shield_table *shield_new_table(uint64_t connection) {
  struct shield_table *table = calloc(1, sizeof *table);
  // Serial numbers start at random, so that a handle from before a crash does not name another object after it.
  if (!table || getrandom(&table->serial, sizeof table->serial, 0) != sizeof table->serial) {
    free(table);
    return NULL;
  }
  table->connection = connection;
  return table;
}

// Sees to it that `first_free` is a slot. Returns 0 or an error number.
static int shield_make_slot(struct shield_table *table) {
  if (table->first_free < table->used)
    return 0;
  if (table->used == SHIELD_MAX_HANDLES)
    return EMFILE;
  if (table->used == table->capacity) {
    uint32_t capacity = table->capacity ? 2 * table->capacity : 8;
    struct shield_slot *slots = realloc(table->slots, capacity * sizeof *slots);
    if (!slots)
      return ENOMEM;
    table->slots = slots;
    table->capacity = capacity;
  }
  table->used++;
  table->slots[table->first_free] = (struct shield_slot){.next_free = table->used};
  return 0;
}

// Replaces the pointer in `word` with a handle. Null stays null. If there can be no handle, this frees the object and
// sets `error`.
static void shield_add_handle(uint64_t connection, const struct shield_type *type, void *word, int *error) {
  void *object;
  memcpy(&object, word, sizeof object);
  if (!object)
    return;
  uint64_t handle = 0;
  struct shield_bucket *bucket = shield_lock_bucket(connection);
  struct shield_table **link = shield_find_table(bucket, connection);
  struct shield_table *table = *link ? *link : (*link = shield_new_table(connection));
  int failure = table ? shield_make_slot(table) : ENOMEM;
  if (!failure) {
    uint32_t index = table->first_free;
    table->first_free = table->slots[index].next_free;
    table->serial = table->serial == UINT32_MAX ? 1 : table->serial + 1;
    table->slots[index] = (struct shield_slot){.type = type, .object = object, .serial = table->serial};
    handle = (uint64_t)table->serial << 32 | index;
  }
  pthread_mutex_unlock(&bucket->lock);
  memcpy(word, &handle, sizeof handle);
  if (failure) {
    type->free(object);
    *error = failure;
  }
}

// Returns 0, EBUSY if the call must wait, or the error that refuses it.
static int shield_check_claims(const struct shield_table *table, const struct shield_claim *claims, int count) {
  int status = 0;
  for (const struct shield_claim *claim = claims; claim < claims + count; claim++) {
    if (!table || (uint32_t)claim->handle >= table->used)
      return ESTALE;
    const struct shield_slot *slot = &table->slots[(uint32_t)claim->handle];
    if (slot->type != claim->type || slot->serial != claim->handle >> 32)
      return ESTALE;
    for (const struct shield_claim *other = claims; other < claim; other++)
      if (other->handle == claim->handle && (other->use == SHIELD_FREED || claim->use == SHIELD_FREED))
        return EINVAL;
    if (slot->writers || (slot->readers && claim->use != SHIELD_SHARED))
      status = EBUSY;
  }
  return status;
}

// Takes all the handles or none, so that two calls never wait for each other. Returns 0 or an error number.
static int shield_claim_handles(uint64_t connection, struct shield_claim *claims, int count) {
  struct shield_bucket *bucket = shield_lock_bucket(connection);
  struct shield_table *table = *shield_find_table(bucket, connection);
  int error;
  while ((error = shield_check_claims(table, claims, count)) == EBUSY)
    pthread_cond_wait(&bucket->released, &bucket->lock);
  for (struct shield_claim *claim = claims; !error && claim < claims + count; claim++) {
    struct shield_slot *slot = &table->slots[(uint32_t)claim->handle];
    claim->object = slot->object;
    slot->readers += claim->use == SHIELD_SHARED;
    slot->writers += claim->use == SHIELD_EXCLUSIVE;
    if (claim->use == SHIELD_FREED) {
      *slot = (struct shield_slot){.next_free = table->first_free};
      table->first_free = (uint32_t)claim->handle;
    }
  }
  pthread_mutex_unlock(&bucket->lock);
  return error;
}

static void shield_release_handles(uint64_t connection, const struct shield_claim *claims, int count) {
  struct shield_bucket *bucket = shield_lock_bucket(connection);
  struct shield_table *table = *shield_find_table(bucket, connection);
  for (const struct shield_claim *claim = claims; claim < claims + count; claim++) {
    struct shield_slot *slot = &table->slots[(uint32_t)claim->handle];
    slot->readers -= claim->use == SHIELD_SHARED;
    slot->writers -= claim->use == SHIELD_EXCLUSIVE;
  }
  pthread_cond_broadcast(&bucket->released);
  pthread_mutex_unlock(&bucket->lock);
}

// No call of the connection may be under way.
static void shield_free_handles(uint64_t connection) {
  struct shield_bucket *bucket = shield_lock_bucket(connection);
  struct shield_table **link = shield_find_table(bucket, connection), *table = *link;
  if (table)
    *link = table->next;
  pthread_mutex_unlock(&bucket->lock);
  if (!table)
    return;
  for (uint32_t index = table->used; index-- > 0;)
    if (table->slots[index].type)
      table->slots[index].type->free(table->slots[index].object);
  free(table->slots);
  free(table);
}

#endif
