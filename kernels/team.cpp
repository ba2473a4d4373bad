#include "team.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#if !defined(_WIN32)
#include <pthread.h>
#endif

namespace tp::kernels {
namespace {

constexpr Index kLineBytes = 64;
constexpr Index kMostAhead = 512 << 10;  // bytes, which a core's second-level cache keeps
constexpr Index kAheadLines = 16;        // between two looks for work
// A helper sleeps after this long without work. It is longer than Python takes between two steps.
constexpr std::chrono::microseconds kPatience{1000};
// After this long it ends, since its caller's thread may live on without ever calling again.
constexpr std::chrono::seconds kRetirement{5};

// A thread's tasks. It takes them from the front, and others take what is left from the back.
class alignas(kLineBytes) Run {
 public:
  void reset(Index first, Index end) { ends_ = first << 32 | end; }

  Index take(bool front) {  // or -1
    for (Index ends = ends_; ends >> 32 < (ends & UINT32_MAX);) {
      if (ends_.compare_exchange_weak(ends, front ? ends + (Index{1} << 32) : ends - 1)) {
        return front ? ends >> 32 : (ends & UINT32_MAX) - 1;
      }
    }
    return -1;
  }

 private:
  std::atomic<Index> ends_{0};
};

// Waits a moment. Now and then it lets another thread have the core, in case they share one.
void relax(uint32_t turn) {
  if (turn % 1024 == 1023) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

// Where the caller posts one job at a time. It waits only for helpers that have joined the job, so
// one that is asleep, or has lost its core, holds nothing up.
class Team::Board {
 public:
  explicit Board(Index threads) : runs_(threads) {}

  Index threads() const { return runs_.size(); }

  void run(Index count, const std::function<void(Index)>& task, Bytes expected) {
    task_ = &task, expected_ = expected;
    for (Index i = 0; i < threads(); ++i) {
      runs_[i].reset(count * i / threads(), count * (i + 1) / threads());
    }
    post(state_ + kJob + kOpen);
    work(0);
    state_ -= kOpen;
    for (uint32_t turn = 0; state_ % kOpen; ++turn) relax(turn);
    if (failed_.exchange(false)) std::rethrow_exception(std::exchange(error_, nullptr));
  }

  bool retired() const { return retired_; }
  void dismiss() { post(kDismissed); }

  void help(Index thread) {
    Bytes expected, unread;
    for (uint64_t job = 0, state; (state = await_other(job, unread)) != kDismissed;) {
      if (state & kOpen) {
        if (!state_.compare_exchange_weak(state, state + 1)) continue;
        if (expected_.start != expected.start) {
          expected = expected_;
          const Index own = expected.count / threads();
          unread = {expected.start + thread * own, std::min(own, kMostAhead)};
        }
        work(thread);
        --state_;
      }
      job = state / kJob;
    }
  }

 private:
  // The state is the job's number, whether helpers may still join it, and how many are in it.
  static constexpr uint64_t kOpen = 1 << 20, kJob = 2 * kOpen, kDismissed = -kJob;

  void post(uint64_t state) {
    state_ = state;
    if (!sleeping_.exchange(false)) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    posted_.notify_all();
  }

  // The state, once it is of another job. Until then, this fetches what is `unread`.
  uint64_t await_other(uint64_t job, Bytes& unread) {
    const auto bedtime = std::chrono::steady_clock::now() + kPatience;
    for (uint32_t turn = 0;; ++turn) {
      if (const uint64_t state = state_; state / kJob != job) return state;
      if (unread.count > 0) {
        for (Index i = 0; i < kAheadLines; ++i, unread.start += kLineBytes) {
          __builtin_prefetch(reinterpret_cast<const void*>(unread.start), 0, 2);
        }
        unread.count -= kAheadLines * kLineBytes;
      } else if (turn % 64 || std::chrono::steady_clock::now() < bedtime) {
        relax(turn);
      } else {
        std::unique_lock<std::mutex> lock(mutex_);
        const auto posted = [&] { return sleeping_ = true, state_ / kJob != job; };
        if (!posted_.wait_for(lock, kRetirement, posted)) return retired_ = true, kDismissed;
      }
    }
  }

  void work(Index thread) {
    for (Index i = 0; i < threads(); ++i) {
      Run& run = runs_[(thread + i) % threads()];
      for (Index number; (number = run.take(i == 0)) >= 0;) {
        try {
          (*task_)(number);
        } catch (...) {
          if (!failed_.exchange(true)) error_ = std::current_exception();
        }
      }
    }
  }

  alignas(kLineBytes) std::atomic<uint64_t> state_{0};
  const std::function<void(Index)>* task_ = nullptr;
  Bytes expected_;
  std::vector<Run> runs_;
  alignas(kLineBytes) std::atomic<bool> sleeping_{false}, retired_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable posted_;
};

Team& Team::of_this_thread(Index threads) {
  thread_local std::unique_ptr<Team> team;
#if !defined(_WIN32)
  // A forked child has none of the helpers, and one of them may have held the board's lock.
  [[maybe_unused]] static const int once =
      pthread_atfork(nullptr, nullptr, [] { static_cast<void>(team.release()); });
#endif
  if (!team || team->board_->threads() != threads || team->board_->retired()) {
    team = std::make_unique<Team>(threads);
  }
  return *team;
}

// Helpers are never joined: on Windows, a thread that is ending cannot wait for another.
Team::Team(Index threads) : board_(std::make_shared<Board>(threads)) {
  try {
    for (Index i = 1; i < threads; ++i) std::thread(&Board::help, board_, i).detach();
  } catch (const std::system_error&) {  // the process may have no more, so the others do their work
  }
}

Team::~Team() { board_->dismiss(); }

void Team::share(Index count, const std::function<void(Index)>& task) {
  board_->run(count, task, expected_);
}

void Team::announce(const void* weights, Index bytes) {
  const auto start = reinterpret_cast<uintptr_t>(weights);
  followers_[std::exchange(latest_, start)] = {start, bytes};
  expected_ = followers_[start];
}

}  // namespace tp::kernels
