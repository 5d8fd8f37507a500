struct Shape {
  virtual ~Shape();
  virtual int corners() const = 0;
};

/// Every object has its own copy of this one's type information, until the dynamic linker picks one.
struct Complaint {
  int code;
};

inline int &shared_counter() {
  static int counter;
  return counter;
}

extern "C" int through_c(int (*function)(int), int argument, int *cleanups);
