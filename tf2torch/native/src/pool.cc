#include "pool.h"

#include <pthread.h>

#include <algorithm>

namespace tf2torch {

void Pool::submit(Ticket& ticket) {
  {
    std::lock_guard lock(mutex_);
    if (!closed_ && threads_.size() < most_threads_) threads_.emplace_back([this] { work(); });
    queue_.push_back(&ticket);
  }
  queued_.notify_one();
}

void Pool::wait(Ticket& ticket) {
  if (!withdraw_or_wait(ticket, false)) return;
  ticket.job.run();
  ticket.state = Ticket::kDone;
}

void Pool::cancel(Ticket& ticket) {
  if (withdraw_or_wait(ticket, true)) ticket.state = Ticket::kDone;
}

// Returns whether the job was taken off the queue without having run.
bool Pool::withdraw_or_wait(Ticket& ticket, bool withdraw) {
  std::unique_lock lock(mutex_);
  const auto unserved = [&] {
    return ticket.state == Ticket::kQueued && (withdraw || threads_.empty());
  };
  done_.wait(lock, [&] { return ticket.state == Ticket::kDone || unserved(); });
  if (!unserved()) return false;
  queue_.erase(std::remove(queue_.begin(), queue_.end(), &ticket), queue_.end());
  return true;
}

void Pool::close() {
  std::vector<std::thread> threads;
  {
    std::lock_guard lock(mutex_);
    closed_ = true;
    threads.swap(threads_);
  }
  queued_.notify_all();
  done_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void Pool::work() {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "tf2torch-parse");
#endif
  std::unique_lock lock(mutex_);
  for (;;) {
    queued_.wait(lock, [this] { return closed_ || !queue_.empty(); });
    if (closed_) return;
    Ticket& ticket = *queue_.front();
    queue_.pop_front();
    ticket.state = Ticket::kRunning;
    lock.unlock();
    ticket.job.run();
    lock.lock();
    ticket.state = Ticket::kDone;
    done_.notify_all();
  }
}

}  // namespace tf2torch
