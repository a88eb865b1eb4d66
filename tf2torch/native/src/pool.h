// Threads that run jobs in the order given, and never touch Python.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "job.h"

namespace tf2torch {

class Pool {
 public:
  struct Ticket {
    enum State { kQueued, kRunning, kDone };
    Job job;
    std::atomic<State> state{kQueued};
  };

  // Threads start as jobs arrive. With none, a job runs when it is waited for.
  explicit Pool(size_t threads) : most_threads_(threads) {}
  ~Pool() { close(); }

  // The ticket must stay alive until `wait` or `cancel` has returned.
  void submit(Ticket& ticket);
  void wait(Ticket& ticket);
  // Withdraws a job that has not started, and waits for one that has.
  void cancel(Ticket& ticket);
  void close();

 private:
  void work();
  bool withdraw_or_wait(Ticket& ticket, bool withdraw);

  const size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable queued_, done_;
  std::deque<Ticket*> queue_;
  std::vector<std::thread> threads_;
  bool closed_ = false;
};

}  // namespace tf2torch
