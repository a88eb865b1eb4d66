// Threads that do work in the order given, and never touch Python.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

namespace tf2torch {

// Is done once. It must stay alive from `submit` until `wait` or `cancel` has returned.
class Work {
 public:
  virtual ~Work() = default;
  bool is_done() const { return is_done_; }

 protected:
  // Runs first. Returns how many parts follow, which several threads may run at once.
  virtual size_t begin() noexcept = 0;
  virtual void run_part(size_t) noexcept {}
  // Somebody waits only for it to end, so a long part should give up.
  bool is_abandoned() const { return is_abandoned_.load(std::memory_order_relaxed); }

 private:
  friend class Pool;

  bool has_begun_ = false, is_awaited_ = false, is_cancelled_ = false;
  size_t parts_ = 0, next_part_ = 0, running_ = 0;
  std::atomic<bool> is_done_{false}, is_abandoned_{false};
};

class Pool {
 public:
  // Reading ahead yields to the batches that are due, but for one thread of several.
  enum Urgency { kDue, kAhead };

  // Threads start as work arrives. With none, work is done when it is waited for.
  explicit Pool(size_t threads) : most_threads_(threads) {}
  ~Pool() { close(); }
  size_t threads() const { return most_threads_; }

  void submit(Work& work, Urgency urgency = kDue);
  // With `help`, the caller runs parts of this work too.
  void wait(Work& work, bool help = false) {
    while (!wait_briefly(work, help)) continue;
  }
  // The same for about a tenth of a second, so that the caller can heed signals. True once it is done.
  bool wait_briefly(Work& work, bool help);
  // Withdraws whatever has not started, and waits for the rest.
  void cancel(Work& work);
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;

  static bool is_runnable(const Work& work);
  Work* first_runnable(Urgency urgency) const;
  void run_some(Work& work, Lock& lock);
  void add_thread();
  void wake_another();
  void finish_if_idle(Work& work);
  void serve();

  const size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable runnable_, progressed_;
  std::deque<Work*> queues_[2];  // by urgency: all that is not yet done
  std::vector<std::thread> threads_;
  size_t idle_ = 0, running_ahead_ = 0;  // threads
  bool closed_ = false;
};

}  // namespace tf2torch
