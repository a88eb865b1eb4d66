// A pool, and work on it, as Python holds them.
#pragma once

#include <algorithm>

#include "base/pool.h"
#include "binding.h"
#include "read/file_table.h"

namespace tf2torch {

class Paced;

// A forked child has the parent's memory but none of its threads, so it must neither wait for
// them nor free what they were changing.
struct PyPool {
  explicit PyPool(size_t threads) : pool(new Pool(threads)) { Buffer::keep_for(threads); }
  ~PyPool() {
    if (inherited()) pool.release();
  }
  bool inherited() const { return forks != forks_so_far; }
  Pool& get() const {
    if (inherited())
      throw std::runtime_error("this iterator was started before a fork; call iter() again here");
    return *pool;
  }

  // Of the paced work that is waiting, as much as keeps the threads busy.
  inline void start_more();

  static inline int forks_so_far = 0;  // on the way to this process
  std::unique_ptr<Pool> pool;
  const int forks = forks_so_far;
  std::deque<Paced*> waiting;
  size_t under_way = 0;  // paced work that has started, and whose results are not yet taken
};

// Work that starts only shortly before its results are wanted, so that they take little memory.
// All of a pool's is taken by one thread, in order.
class Paced {
 public:
  explicit Paced(PyPool& pool) : pool_(pool), held_(nb::find(pool)) {}
  virtual ~Paced() {
    if (state_ == kWaiting) stop_waiting();
    pool_.under_way -= state_ == kUnderWay;
  }

  PyPool& pool() const { return pool_; }
  void queue() { pool_.waiting.push_back(this), state_ = kWaiting; }
  // Unless it `is_due`, it may decline for now.
  virtual bool start(bool is_due) = 0;
  bool start_now(bool is_due = true) {
    if (state_ != kWaiting) return true;
    if (!start(is_due)) return false;
    stop_waiting();
    state_ = kUnderWay, ++pool_.under_way;
    return true;
  }

 private:
  void stop_waiting() { pool_.waiting.erase(std::find(pool_.waiting.begin(), pool_.waiting.end(), this)); }

  PyPool& pool_;
  nb::object held_;
  enum { kUnpaced, kWaiting, kUnderWay } state_ = kUnpaced;
};

void PyPool::start_more() {
  while (!waiting.empty() && under_way < pool->threads() + 2)
    if (!waiting.front()->start_now(under_way < 2)) return;
}

struct PyFiles {
  std::shared_ptr<FileTable> table;
};

// Declare this after all that the work points into, so that it is withdrawn before that is freed.
template <typename W>
class Started {
 public:
  explicit Started(PyPool& pool) : pool_(pool), held_(nb::find(pool)) {}
  ~Started() {
    if (pool_.inherited()) {
      work_.release();
    } else if (is_submitted_ && !work_->is_done()) {
      pool_.pool->cancel(*work_);
    }
  }

  W& unstarted() { return *work_; }
  void submit(Pool::Urgency urgency) {
    if (!is_submitted_) pool_.get().submit(*work_, urgency);
    is_submitted_ = true;
  }
  W& wait(bool help = false) {
    for (bool is_first = true; !work_->is_done(); is_first = false) {
      if (!is_first && PyErr_CheckSignals()) throw nb::python_error();
      submit(Pool::kDue);
      Pool& pool = pool_.get();
      nb::gil_scoped_release release;
      pool.wait_briefly(*work_, help);
    }
    return *work_;
  }

 private:
  PyPool& pool_;
  nb::object held_;
  std::unique_ptr<W> work_ = std::make_unique<W>();
  bool is_submitted_ = false;
};

}  // namespace tf2torch
