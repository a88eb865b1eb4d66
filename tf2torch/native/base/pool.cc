#include "base/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace tf2torch {

void Pool::submit(Work& work, Urgency urgency) {
  {
    Lock lock(mutex_);
    queues_[urgency].push_back(&work);
    // Idle threads may have been woken for earlier work, and not yet have taken it.
    if (threads_.size() < queues_[kDue].size() + queues_[kAhead].size() || !idle_) add_thread();
  }
  runnable_.notify_one();
}

bool Pool::wait_briefly(Work& work, bool help) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  Lock lock(mutex_);
  while (!work.is_done_ && std::chrono::steady_clock::now() < end) {
    if ((help || threads_.empty()) && is_runnable(work)) {
      run_some(work, lock);
      continue;
    }
    work.is_awaited_ = true;
    progressed_.wait_until(lock, end);
  }
  return work.is_done_;
}

void Pool::cancel(Work& work) {
  Lock lock(mutex_);
  work.is_abandoned_ = work.is_awaited_ = work.is_cancelled_ = true;
  finish_if_idle(work);
  progressed_.wait(lock, [&] { return work.is_done(); });
}

void Pool::close() {
  std::vector<std::thread> threads;
  {
    Lock lock(mutex_);
    closed_ = true;
    for (Work* work : queues_[kAhead]) work->is_abandoned_ = true;
    threads.swap(threads_);
  }
  runnable_.notify_all();
  progressed_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

bool Pool::is_runnable(const Work& work) {
  return !work.is_cancelled_ && (!work.has_begun_ || work.next_part_ < work.parts_);
}

Work* Pool::first_runnable(Urgency urgency) const {
  for (Work* work : queues_[urgency])
    if (is_runnable(*work)) return work;
  return nullptr;
}

// Runs the beginning, or the next part.
void Pool::run_some(Work& work, Lock& lock) {
  ++work.running_;
  if (std::exchange(work.has_begun_, true)) {
    const size_t part = work.next_part_++;
    if (work.next_part_ < work.parts_) wake_another();
    lock.unlock();
    work.run_part(part);
    lock.lock();
  } else {
    lock.unlock();
    const size_t parts = work.begin();
    lock.lock();
    work.parts_ = parts;
    if (parts) wake_another();
  }
  --work.running_;
  finish_if_idle(work);
}

void Pool::add_thread() {
  try {
    if (!closed_ && threads_.size() < most_threads_) threads_.emplace_back([this] { serve(); });
  } catch (const std::exception&) {  // those that there are will do, or else whoever waits
  }
}

void Pool::wake_another() {
  if (!idle_) add_thread();
  runnable_.notify_one();
}

void Pool::finish_if_idle(Work& work) {
  if (work.running_ || is_runnable(work) || work.is_done_) return;
  for (auto& queue : queues_)
    if (const auto at = std::find(queue.begin(), queue.end(), &work); at != queue.end())
      queue.erase(at);
  const bool is_awaited = work.is_awaited_;
  work.is_done_ = true;  // from here on, its owner may free it
  if (is_awaited) progressed_.notify_all();
}

void Pool::serve() {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "tf2torch-parse");
  // The same share of the CPU, but waking this thread never takes the training loop's core from it.
  const sched_param priority = {};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
#endif
  Lock lock(mutex_);
  while (!closed_) {
    Work *const due = first_runnable(kDue), *const ahead = first_runnable(kAhead);
    if (!due && !ahead) {
      ++idle_;
      runnable_.wait(lock);
      --idle_;
      continue;
    }
    if (due && ahead) runnable_.notify_one();
    const bool is_ahead =
        ahead && (!due || ahead->is_awaited_ || (most_threads_ > 1 && !running_ahead_));
    running_ahead_ += is_ahead;
    run_some(is_ahead ? *ahead : *due, lock);
    running_ahead_ -= is_ahead;
  }
}

}  // namespace tf2torch
