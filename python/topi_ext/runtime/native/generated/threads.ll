; Written by `make runtime` from threads.c. Do not edit. 5240390e7725abe9

%threads.struct.anon = type { i32, %threads.union.own_mutex, i32, i32, i32, i32, [1024 x ptr] }
%threads.union.own_mutex = type { %threads.union.pthread_mutex_t, [8 x i8] }
%threads.union.pthread_mutex_t = type { %threads.struct.__pthread_mutex_s }
%threads.struct.__pthread_mutex_s = type { i32, i32, i32, i32, i32, i16, i16, %threads.struct.__pthread_internal_list }
%threads.struct.__pthread_internal_list = type { ptr, ptr }
%threads.struct.own_worker = type { %threads.union.own_mutex, ptr, i16, i16, i16, i16, %threads.union.own_condition, %threads.union.own_condition, i64, %threads.struct.own_caller }
%threads.union.own_condition = type { %threads.union.pthread_cond_t }
%threads.union.pthread_cond_t = type { %threads.struct.__pthread_cond_s }
%threads.struct.__pthread_cond_s = type { %threads.union.__atomic_wide_counter, %threads.union.__atomic_wide_counter, [2 x i32], i32, i32, [2 x i32], i32, i32 }
%threads.union.__atomic_wide_counter = type { i64 }
%threads.struct.own_caller = type { %threads.struct.own_heap, i32, i32, i32, ptr }
%threads.struct.own_heap = type { ptr, [65 x ptr], i64 }
%threads.struct.own_thread = type { %threads.struct.own_error, ptr }
%threads.struct.own_error = type { i32, [1020 x i8] }
%threads.struct.__sigset_t = type { [16 x i64] }
%threads.struct.cpu_set_t = type { [16 x i64] }
%threads.struct.sched_param = type { i32 }
%threads.struct.own_group = type { ptr, i32 }
%threads.struct.own_job = type { ptr, ptr, %threads.struct.own_group, i32, ptr, i32, ptr }
%threads.struct.own_queue = type { i32, [60 x i8] }
%threads.struct.timespec = type { i64, i64 }

@own_pool = internal global %threads.struct.anon zeroinitializer, align 8
@threads..str = private unnamed_addr constant [9 x i8] c"topi_ext\00", align 1

define void @own_open_pool() local_unnamed_addr nounwind uwtable "plain" {
  tail call fastcc void @threads.own_lock_pool()
  %1 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 2), align 8
  %2 = add nsw i32 %1, 1
  store i32 %2, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 2), align 8
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1))
  ret void
}

define internal fastcc void @threads.own_lock_pool() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call i32 @getpid()
  %2 = load atomic i32, ptr @own_pool seq_cst, align 8
  %3 = icmp eq i32 %2, %1
  br i1 %3, label %21, label %4

4:
  %5 = sub nsw i32 0, %1
  br label %6

6:
  %7 = phi i32 [ %2, %4 ], [ %19, %17 ]
  %8 = icmp eq i32 %7, %5
  br i1 %8, label %17, label %9

9:
  %10 = cmpxchg ptr @own_pool, i32 %7, i32 %5 seq_cst seq_cst, align 4
  %11 = extractvalue { i32, i1 } %10, 1
  br i1 %11, label %12, label %17

12:
  %13 = icmp eq i32 %7, 0
  br i1 %13, label %15, label %14

14:
  tail call void @llvm.memset.p0.i64(ptr noundef nonnull align 8 dereferenceable(48) getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1), i8 0, i64 48, i1 false)
  store i32 0, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  store i32 0, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 4), align 8
  store atomic i32 0, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 3) seq_cst, align 4
  br label %15

15:
  %16 = atomicrmw xchg ptr @own_pool, i32 %1 seq_cst, align 4
  br label %17

17:
  %18 = tail call i32 @sched_yield()
  %19 = load atomic i32, ptr @own_pool seq_cst, align 8
  %20 = icmp eq i32 %19, %1
  br i1 %20, label %21, label %6

21:
  tail call fastcc void @threads.own_lock(ptr noundef nonnull getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1))
  ret void
}

define internal fastcc void @threads.own_unlock(ptr noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = tail call i32 @pthread_mutex_unlock(ptr noundef %0)
  ret void
}

define void @own_close_pool() local_unnamed_addr nounwind uwtable "plain" {
  tail call fastcc void @threads.own_lock_pool()
  %1 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 2), align 8
  %2 = add nsw i32 %1, -1
  store i32 %2, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 2), align 8
  %3 = icmp eq i32 %2, 0
  %4 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %5 = icmp ne i32 %4, 0
  %6 = select i1 %3, i1 %5, i1 false
  br i1 %6, label %7, label %15

7:
  %8 = phi i32 [ %13, %7 ], [ %4, %0 ]
  %9 = add nsw i32 %8, -1
  store i32 %9, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %10 = sext i32 %9 to i64
  %11 = getelementptr inbounds %threads.struct.anon, ptr @own_pool, i64 0, i32 6, i64 %10
  %12 = load ptr, ptr %11, align 8
  tail call fastcc void @threads.own_end_worker(ptr noundef %12)
  %13 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %14 = icmp eq i32 %13, 0
  br i1 %14, label %15, label %7

15:
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1))
  ret void
}

define internal fastcc void @threads.own_end_worker(ptr noundef %0) unnamed_addr nounwind uwtable "plain" {
  tail call fastcc void @threads.own_lock(ptr noundef %0)
  %2 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 5
  store i16 1, ptr %2, align 2
  %3 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 6
  %4 = tail call i32 @pthread_cond_signal(ptr noundef nonnull %3)
  tail call fastcc void @threads.own_unlock(ptr noundef %0)
  %5 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 8
  %6 = load i64, ptr %5, align 8
  %7 = tail call i32 @pthread_join(i64 noundef %6, ptr noundef null)
  %8 = tail call i32 @pthread_mutex_destroy(ptr noundef %0)
  %9 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 9
  tail call void @own_clear(ptr noundef nonnull %9, i32 noundef 1)
  tail call void @free(ptr noundef %0)
  ret void
}

define void @own_enter(ptr noundef %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = tail call fastcc ptr @threads.own_caller()
  %3 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 4
  store ptr %2, ptr %3, align 8
  %4 = tail call ptr @own_thread()
  %5 = getelementptr inbounds %threads.struct.own_thread, ptr %4, i64 0, i32 1
  store ptr %0, ptr %5, align 8
  %6 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 1
  %7 = load i32, ptr %6, align 8
  %8 = icmp slt i32 %7, 2
  br i1 %8, label %30, label %9

9:
  %10 = tail call fastcc i32 @threads.own_least_of(i32 noundef %7, i32 noundef 1024)
  store i32 %10, ptr %6, align 8
  tail call fastcc void @threads.own_lock_pool()
  %11 = atomicrmw add ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 3), i32 1 seq_cst, align 4
  %12 = load i32, ptr %6, align 8
  %13 = add nsw i32 %12, -1
  %14 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 4), align 8
  %15 = add nsw i32 %13, %14
  store i32 %15, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 4), align 8
  %16 = tail call fastcc i32 @threads.own_all_threads(ptr noundef nonnull %0)
  %17 = add nsw i32 %16, -1
  %18 = tail call fastcc i32 @threads.own_least_of(i32 noundef %15, i32 noundef %17)
  %19 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %20 = icmp slt i32 %19, %18
  br i1 %20, label %21, label %27

21:
  %22 = tail call fastcc i32 @threads.own_start_worker()
  %23 = icmp ne i32 %22, 0
  %24 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %25 = icmp slt i32 %24, %18
  %26 = select i1 %23, i1 %25, i1 false
  br i1 %26, label %21, label %27

27:
  %28 = phi i32 [ %19, %9 ], [ %24, %21 ]
  %29 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 3
  store i32 %28, ptr %29, align 8
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1))
  br label %30

30:
  ret void
}

define internal fastcc ptr @threads.own_caller() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  %2 = getelementptr inbounds %threads.struct.own_thread, ptr %1, i64 0, i32 1
  %3 = load ptr, ptr %2, align 8
  ret ptr %3
}

declare ptr @own_thread() local_unnamed_addr

define internal fastcc i32 @threads.own_least_of(i32 noundef %0, i32 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = tail call i32 @llvm.smin.i32(i32 %0, i32 %1)
  ret i32 %3
}

define internal fastcc i32 @threads.own_all_threads(ptr nocapture noundef readonly %0) unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 2
  %3 = load i32, ptr %2, align 4
  %4 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 1
  %5 = load i32, ptr %4, align 8
  %6 = tail call i32 @llvm.smax.i32(i32 %3, i32 %5)
  %7 = tail call fastcc i32 @threads.own_least_of(i32 noundef %6, i32 noundef 1024)
  ret i32 %7
}

define internal fastcc i32 @threads.own_start_worker() unnamed_addr nounwind uwtable "plain" {
  %1 = alloca ptr, align 8
  %2 = alloca %threads.struct.__sigset_t, align 8
  %3 = alloca %threads.struct.__sigset_t, align 8
  %4 = alloca %threads.struct.cpu_set_t, align 8
  %5 = alloca %threads.struct.sched_param, align 4
  %6 = call i32 @posix_memalign(ptr noundef nonnull %1, i64 noundef 64, i64 noundef 728)
  %7 = icmp eq i32 %6, 0
  br i1 %7, label %8, label %37

8:
  %9 = load ptr, ptr %1, align 8
  call void @llvm.memset.p0.i64(ptr noundef nonnull align 8 dereferenceable(728) %9, i8 0, i64 728, i1 false)
  %10 = call i32 @sigfillset(ptr noundef nonnull %2)
  %11 = call i32 @pthread_sigmask(i32 noundef 2, ptr noundef nonnull %2, ptr noundef nonnull %3)
  %12 = load ptr, ptr %1, align 8
  %13 = getelementptr inbounds %threads.struct.own_worker, ptr %12, i64 0, i32 8
  %14 = call i32 @pthread_create(ptr noundef nonnull %13, ptr noundef null, ptr noundef nonnull @threads.own_serve, ptr noundef %12)
  %15 = call i32 @pthread_sigmask(i32 noundef 2, ptr noundef nonnull %3, ptr noundef null)
  %16 = icmp eq i32 %14, 0
  br i1 %16, label %19, label %17

17:
  %18 = load ptr, ptr %1, align 8
  call void @free(ptr noundef %18)
  br label %37

19:
  call void @own_cpus(ptr noundef nonnull %4)
  %20 = load ptr, ptr %1, align 8
  %21 = getelementptr inbounds %threads.struct.own_worker, ptr %20, i64 0, i32 8
  %22 = load i64, ptr %21, align 8
  %23 = call i32 @pthread_setaffinity_np(i64 noundef %22, i64 noundef 128, ptr noundef nonnull %4)
  %24 = load ptr, ptr %1, align 8
  %25 = getelementptr inbounds %threads.struct.own_worker, ptr %24, i64 0, i32 8
  %26 = load i64, ptr %25, align 8
  %27 = call i32 @pthread_setname_np(i64 noundef %26, ptr noundef nonnull @threads..str)
  %28 = load ptr, ptr %1, align 8
  %29 = getelementptr inbounds %threads.struct.own_worker, ptr %28, i64 0, i32 8
  %30 = load i64, ptr %29, align 8
  store i32 0, ptr %5, align 4
  %31 = call i32 @pthread_setschedparam(i64 noundef %30, i32 noundef 3, ptr noundef nonnull %5)
  %32 = load ptr, ptr %1, align 8
  %33 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %34 = add nsw i32 %33, 1
  store i32 %34, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 5), align 4
  %35 = sext i32 %33 to i64
  %36 = getelementptr inbounds %threads.struct.anon, ptr @own_pool, i64 0, i32 6, i64 %35
  store ptr %32, ptr %36, align 8
  br label %37

37:
  %38 = phi i32 [ 0, %17 ], [ 1, %19 ], [ 0, %0 ]
  ret i32 %38
}

define void @own_leave(ptr nocapture noundef readonly %0) local_unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 4
  %3 = load ptr, ptr %2, align 8
  %4 = tail call ptr @own_thread()
  %5 = getelementptr inbounds %threads.struct.own_thread, ptr %4, i64 0, i32 1
  store ptr %3, ptr %5, align 8
  %6 = getelementptr inbounds %threads.struct.own_caller, ptr %0, i64 0, i32 1
  %7 = load i32, ptr %6, align 8
  %8 = icmp slt i32 %7, 2
  br i1 %8, label %15, label %9

9:
  tail call fastcc void @threads.own_lock(ptr noundef nonnull getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1))
  %10 = atomicrmw sub ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 3), i32 1 seq_cst, align 4
  %11 = load i32, ptr %6, align 8
  %12 = load i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 4), align 8
  %13 = sub i32 1, %11
  %14 = add i32 %13, %12
  store i32 %14, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 4), align 8
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 1))
  br label %15

15:
  ret void
}

define internal fastcc void @threads.own_lock(ptr noundef %0) unnamed_addr nounwind uwtable "plain" {
  br label %5

2:
  %3 = add nuw nsw i32 %6, 1
  %4 = icmp eq i32 %3, 200
  br i1 %4, label %9, label %5

5:
  %6 = phi i32 [ 0, %1 ], [ %3, %2 ]
  %7 = tail call i32 @pthread_mutex_trylock(ptr noundef %0)
  %8 = icmp eq i32 %7, 0
  br i1 %8, label %11, label %2

9:
  %10 = tail call i32 @pthread_mutex_lock(ptr noundef %0)
  br label %11

11:
  ret void
}

define i32 @own_launch(ptr noundef %0, ptr noundef %1, i32 noundef %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = alloca %threads.struct.own_group, align 8
  %5 = alloca %threads.struct.own_error, align 4
  %6 = alloca %threads.struct.own_job, align 8
  %7 = tail call fastcc ptr @threads.own_caller()
  %8 = getelementptr inbounds %threads.struct.own_caller, ptr %7, i64 0, i32 1
  %9 = load i32, ptr %8, align 8
  %10 = icmp sgt i32 %9, 1
  br i1 %10, label %11, label %15

11:
  %12 = tail call fastcc i32 @threads.own_all_threads(ptr noundef nonnull %7)
  %13 = load atomic i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 3) seq_cst, align 4
  %14 = sub nsw i32 %12, %13
  br label %15

15:
  %16 = phi i32 [ %14, %11 ], [ 0, %3 ]
  %17 = getelementptr inbounds %threads.struct.own_caller, ptr %7, i64 0, i32 3
  %18 = load i32, ptr %17, align 8
  %19 = tail call fastcc i32 @threads.own_least_of(i32 noundef %18, i32 noundef %16)
  %20 = icmp slt i32 %19, 1
  br i1 %20, label %21, label %24

21:
  store ptr null, ptr %4, align 8
  %22 = getelementptr inbounds %threads.struct.own_group, ptr %4, i64 0, i32 1
  store i32 1, ptr %22, align 8
  %23 = call i32 %0(i32 noundef 0, ptr noundef nonnull %4, ptr noundef %1)
  br label %84

24:
  %25 = load i32, ptr %8, align 8
  %26 = add nuw nsw i32 %19, 1
  %27 = tail call fastcc i32 @threads.own_least_of(i32 noundef %25, i32 noundef %26)
  %28 = zext i32 %27 to i64
  %29 = tail call ptr @llvm.stacksave()
  %30 = alloca %threads.struct.own_queue, i64 %28, align 64
  %31 = alloca ptr, i64 %28, align 16
  store ptr %0, ptr %6, align 8
  %32 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 1
  store ptr %1, ptr %32, align 8
  %33 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 2
  store ptr null, ptr %33, align 8
  %34 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 2, i32 1
  %35 = shl nsw i32 %27, 3
  store i32 %35, ptr %34, align 8
  %36 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 3
  store i32 %27, ptr %36, align 8
  %37 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 4
  store ptr %30, ptr %37, align 8
  %38 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 5
  store i32 0, ptr %38, align 8
  %39 = getelementptr inbounds %threads.struct.own_job, ptr %6, i64 0, i32 6
  store ptr %5, ptr %39, align 8
  %40 = icmp sgt i32 %27, 0
  br i1 %40, label %48, label %71

41:
  %42 = add nsw i32 %27, -1
  %43 = icmp sgt i32 %19, 0
  %44 = icmp sgt i32 %27, 1
  %45 = select i1 %43, i1 %44, i1 false
  br i1 %45, label %46, label %71

46:
  %47 = zext i32 %19 to i64
  br label %53

48:
  %49 = phi i64 [ %51, %48 ], [ 0, %24 ]
  %50 = getelementptr inbounds %threads.struct.own_queue, ptr %30, i64 %49
  store i32 0, ptr %50, align 64
  %51 = add nuw nsw i64 %49, 1
  %52 = icmp eq i64 %51, %28
  br i1 %52, label %41, label %48

53:
  %54 = phi i64 [ 0, %46 ], [ %67, %65 ]
  %55 = phi i32 [ 0, %46 ], [ %66, %65 ]
  %56 = getelementptr inbounds %threads.struct.anon, ptr @own_pool, i64 0, i32 6, i64 %54
  %57 = load ptr, ptr %56, align 8
  %58 = add nsw i32 %55, 1
  %59 = call fastcc i32 @threads.own_offer(ptr noundef %57, ptr noundef nonnull %6, i32 noundef %58)
  %60 = icmp eq i32 %59, 0
  br i1 %60, label %65, label %61

61:
  %62 = load ptr, ptr %56, align 8
  %63 = sext i32 %55 to i64
  %64 = getelementptr inbounds ptr, ptr %31, i64 %63
  store ptr %62, ptr %64, align 8
  br label %65

65:
  %66 = phi i32 [ %58, %61 ], [ %55, %53 ]
  %67 = add nuw nsw i64 %54, 1
  %68 = icmp ult i64 %67, %47
  %69 = icmp slt i32 %66, %42
  %70 = select i1 %68, i1 %69, i1 false
  br i1 %70, label %53, label %72

71:
  call fastcc void @threads.own_work(ptr noundef nonnull %6, i32 noundef 0)
  br label %82

72:
  call fastcc void @threads.own_work(ptr noundef nonnull %6, i32 noundef 0)
  %73 = icmp sgt i32 %66, 0
  br i1 %73, label %74, label %82

74:
  %75 = zext i32 %66 to i64
  br label %76

76:
  %77 = phi i64 [ 0, %74 ], [ %80, %76 ]
  %78 = getelementptr inbounds ptr, ptr %31, i64 %77
  %79 = load ptr, ptr %78, align 8
  call fastcc void @threads.own_withdraw(ptr noundef %79, ptr noundef nonnull %6)
  %80 = add nuw nsw i64 %77, 1
  %81 = icmp eq i64 %80, %75
  br i1 %81, label %82, label %76

82:
  %83 = call fastcc i32 @threads.own_outcome(ptr noundef nonnull %6)
  call void @llvm.stackrestore(ptr %29)
  br label %84

84:
  %85 = phi i32 [ %23, %21 ], [ %83, %82 ]
  ret i32 %85
}

declare ptr @llvm.stacksave()

define internal fastcc i32 @threads.own_offer(ptr noundef %0, ptr noundef %1, i32 noundef %2) unnamed_addr nounwind uwtable "plain" {
  %4 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 1
  %5 = load atomic i64, ptr %4 seq_cst, align 8
  %6 = icmp eq i64 %5, 0
  br i1 %6, label %7, label %23

7:
  tail call fastcc void @threads.own_lock(ptr noundef nonnull %0)
  %8 = load atomic i64, ptr %4 seq_cst, align 8
  %9 = icmp eq i64 %8, 0
  %10 = zext i1 %9 to i32
  br i1 %9, label %11, label %22

11:
  %12 = trunc i32 %2 to i16
  %13 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 2
  store i16 %12, ptr %13, align 8
  %14 = ptrtoint ptr %1 to i64
  %15 = atomicrmw xchg ptr %4, i64 %14 seq_cst, align 8
  %16 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 4
  %17 = load i16, ptr %16, align 4
  %18 = icmp eq i16 %17, 0
  br i1 %18, label %22, label %19

19:
  %20 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 6
  %21 = tail call i32 @pthread_cond_signal(ptr noundef nonnull %20)
  br label %22

22:
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull %0)
  br label %23

23:
  %24 = phi i32 [ %10, %22 ], [ 0, %3 ]
  ret i32 %24
}

define internal fastcc void @threads.own_work(ptr noundef %0, i32 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 3
  %4 = load i32, ptr %3, align 8
  %5 = icmp sgt i32 %4, 0
  br i1 %5, label %6, label %42

6:
  %7 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 4
  br label %8

8:
  %9 = phi i32 [ %4, %6 ], [ %40, %38 ]
  %10 = phi i32 [ 0, %6 ], [ %39, %38 ]
  %11 = add nsw i32 %10, %1
  %12 = srem i32 %11, %9
  %13 = sext i32 %12 to i64
  %14 = icmp eq i32 %10, 0
  %15 = select i1 %14, i32 1, i32 65536
  %16 = load ptr, ptr %7, align 8
  %17 = getelementptr inbounds %threads.struct.own_queue, ptr %16, i64 %13
  %18 = atomicrmw add ptr %17, i32 %15 seq_cst, align 4
  %19 = and i32 %18, 65535
  %20 = ashr i32 %18, 16
  %21 = add nsw i32 %19, %20
  %22 = icmp sgt i32 %21, 7
  br i1 %22, label %38, label %23

23:
  %24 = shl nsw i32 %12, 3
  br label %25

25:
  %26 = phi i32 [ %20, %23 ], [ %35, %25 ]
  %27 = phi i32 [ %19, %23 ], [ %34, %25 ]
  %28 = sub nsw i32 7, %26
  %29 = select i1 %14, i32 %27, i32 %28
  %30 = add nsw i32 %29, %24
  tail call fastcc void @threads.own_run_task(ptr noundef nonnull %0, i32 noundef %30)
  %31 = load ptr, ptr %7, align 8
  %32 = getelementptr inbounds %threads.struct.own_queue, ptr %31, i64 %13
  %33 = atomicrmw add ptr %32, i32 %15 seq_cst, align 4
  %34 = and i32 %33, 65535
  %35 = ashr i32 %33, 16
  %36 = add nsw i32 %34, %35
  %37 = icmp sgt i32 %36, 7
  br i1 %37, label %38, label %25

38:
  %39 = add nuw nsw i32 %10, 1
  %40 = load i32, ptr %3, align 8
  %41 = icmp slt i32 %39, %40
  br i1 %41, label %8, label %42

42:
  ret void
}

define internal fastcc void @threads.own_withdraw(ptr noundef %0, ptr noundef readnone %1) unnamed_addr nounwind uwtable "plain" {
  tail call fastcc void @threads.own_lock(ptr noundef %0)
  %3 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 1
  %4 = load atomic i64, ptr %3 seq_cst, align 8
  %5 = inttoptr i64 %4 to ptr
  %6 = icmp eq ptr %5, %1
  br i1 %6, label %7, label %13

7:
  %8 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 3
  %9 = load i16, ptr %8, align 2
  %10 = icmp eq i16 %9, 0
  br i1 %10, label %11, label %13

11:
  %12 = atomicrmw xchg ptr %3, i64 0 seq_cst, align 8
  br label %13

13:
  %14 = load atomic i64, ptr %3 seq_cst, align 8
  %15 = inttoptr i64 %14 to ptr
  %16 = icmp eq ptr %15, %1
  br i1 %16, label %17, label %38

17:
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull %0)
  %18 = tail call fastcc i64 @threads.own_now()
  br label %19

19:
  %20 = load atomic i64, ptr %3 seq_cst, align 8
  %21 = inttoptr i64 %20 to ptr
  %22 = icmp eq ptr %21, %1
  br i1 %22, label %23, label %27

23:
  %24 = tail call fastcc i64 @threads.own_now()
  %25 = sub nsw i64 %24, %18
  %26 = icmp slt i64 %25, 500000
  br i1 %26, label %19, label %27

27:
  tail call fastcc void @threads.own_lock(ptr noundef %0)
  %28 = load atomic i64, ptr %3 seq_cst, align 8
  %29 = inttoptr i64 %28 to ptr
  %30 = icmp eq ptr %29, %1
  br i1 %30, label %31, label %38

31:
  %32 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 7
  br label %33

33:
  %34 = tail call i32 @pthread_cond_wait(ptr noundef nonnull %32, ptr noundef nonnull %0)
  %35 = load atomic i64, ptr %3 seq_cst, align 8
  %36 = inttoptr i64 %35 to ptr
  %37 = icmp eq ptr %36, %1
  br i1 %37, label %33, label %38

38:
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull %0)
  ret void
}

define internal fastcc i32 @threads.own_outcome(ptr nocapture noundef readonly %0) unnamed_addr nounwind uwtable "plain" {
  %2 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 5
  %3 = load atomic i32, ptr %2 seq_cst, align 4
  %4 = icmp eq i32 %3, 0
  br i1 %4, label %9, label %5

5:
  %6 = tail call fastcc ptr @threads.own_error()
  %7 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 6
  %8 = load ptr, ptr %7, align 8
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 4 dereferenceable(1024) %6, ptr noundef nonnull align 4 dereferenceable(1024) %8, i64 1024, i1 false)
  br label %9

9:
  %10 = load atomic i32, ptr %2 seq_cst, align 4
  %11 = sub nsw i32 0, %10
  ret i32 %11
}

declare void @llvm.stackrestore(ptr)

define ptr @own_allocate(i32 noundef %0, i32 noundef %1, i64 noundef %2, i32 noundef %3, i32 noundef %4) local_unnamed_addr nounwind uwtable "plain" {
  %6 = tail call fastcc ptr @threads.own_caller()
  %7 = tail call ptr @own_take(ptr noundef %6, i64 noundef %2)
  ret ptr %7
}

declare ptr @own_take(ptr noundef, i64 noundef) local_unnamed_addr

define i32 @own_free(i32 noundef %0, i32 noundef %1, ptr noundef %2) local_unnamed_addr nounwind uwtable "plain" {
  %4 = tail call fastcc ptr @threads.own_caller()
  tail call void @own_release(ptr noundef %4, ptr noundef %2)
  ret i32 0
}

declare void @own_release(ptr noundef, ptr noundef) local_unnamed_addr

declare i32 @getpid() local_unnamed_addr

declare void @llvm.memset.p0.i64(ptr nocapture writeonly, i8, i64, i1 immarg)

declare i32 @sched_yield() local_unnamed_addr

declare i32 @pthread_mutex_unlock(ptr noundef) local_unnamed_addr

declare i32 @pthread_cond_signal(ptr noundef) local_unnamed_addr

declare i32 @pthread_join(i64 noundef, ptr noundef) local_unnamed_addr

declare i32 @pthread_mutex_destroy(ptr noundef) local_unnamed_addr

declare void @own_clear(ptr noundef, i32 noundef) local_unnamed_addr

declare void @free(ptr allocptr nocapture noundef) local_unnamed_addr

declare i32 @posix_memalign(ptr noundef, i64 noundef, i64 noundef) local_unnamed_addr

declare i32 @sigfillset(ptr noundef) local_unnamed_addr

declare i32 @pthread_sigmask(i32 noundef, ptr noundef, ptr noundef) local_unnamed_addr

declare i32 @pthread_create(ptr noundef, ptr noundef, ptr noundef, ptr noundef) local_unnamed_addr

define internal noalias ptr @threads.own_serve(ptr noundef %0) nounwind uwtable "plain" {
  %2 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 9
  %3 = tail call ptr @own_thread()
  %4 = getelementptr inbounds %threads.struct.own_thread, ptr %3, i64 0, i32 1
  store ptr %2, ptr %4, align 8
  tail call fastcc void @threads.own_await_offer(ptr noundef %0)
  %5 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 1
  %6 = load atomic i64, ptr %5 seq_cst, align 8
  %7 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 5
  %8 = load i16, ptr %7, align 2
  %9 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 2
  %10 = load i16, ptr %9, align 8
  %11 = icmp ne i64 %6, 0
  %12 = zext i1 %11 to i16
  %13 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 3
  store i16 %12, ptr %13, align 2
  tail call fastcc void @threads.own_unlock(ptr noundef %0)
  %14 = icmp eq i16 %8, 0
  br i1 %14, label %15, label %17

15:
  %16 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 7
  br label %18

17:
  ret ptr null

18:
  %19 = phi i1 [ %11, %15 ], [ %31, %27 ]
  %20 = phi i16 [ %10, %15 ], [ %30, %27 ]
  %21 = phi i64 [ %6, %15 ], [ %28, %27 ]
  br i1 %19, label %22, label %27

22:
  %23 = inttoptr i64 %21 to ptr
  %24 = sext i16 %20 to i32
  tail call fastcc void @threads.own_work(ptr noundef nonnull %23, i32 noundef %24)
  tail call void @own_release_all(ptr noundef nonnull %2, i32 noundef 0)
  tail call fastcc void @threads.own_lock(ptr noundef nonnull %0)
  %25 = atomicrmw xchg ptr %5, i64 0 seq_cst, align 8
  store i16 0, ptr %13, align 2
  %26 = tail call i32 @pthread_cond_broadcast(ptr noundef nonnull %16)
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull %0)
  br label %27

27:
  tail call fastcc void @threads.own_await_offer(ptr noundef nonnull %0)
  %28 = load atomic i64, ptr %5 seq_cst, align 8
  %29 = load i16, ptr %7, align 2
  %30 = load i16, ptr %9, align 8
  %31 = icmp ne i64 %28, 0
  %32 = zext i1 %31 to i16
  store i16 %32, ptr %13, align 2
  tail call fastcc void @threads.own_unlock(ptr noundef nonnull %0)
  %33 = icmp eq i16 %29, 0
  br i1 %33, label %18, label %17
}

declare void @own_cpus(ptr noundef) local_unnamed_addr

declare i32 @pthread_setaffinity_np(i64 noundef, i64 noundef, ptr noundef) local_unnamed_addr

declare i32 @pthread_setname_np(i64 noundef, ptr noundef) local_unnamed_addr

declare i32 @pthread_setschedparam(i64 noundef, i32 noundef, ptr noundef) local_unnamed_addr

define internal fastcc void @threads.own_await_offer(ptr noundef %0) unnamed_addr nounwind uwtable "plain" {
  %2 = tail call fastcc i64 @threads.own_now()
  %3 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 1
  %4 = load atomic i64, ptr %3 seq_cst, align 8
  %5 = icmp eq i64 %4, 0
  br i1 %5, label %6, label %21

6:
  %7 = phi i64 [ %18, %16 ], [ 0, %1 ]
  %8 = load atomic i32, ptr getelementptr inbounds (%threads.struct.anon, ptr @own_pool, i64 0, i32 3) seq_cst, align 4
  %9 = icmp eq i32 %8, 0
  %10 = select i1 %9, i64 100000, i64 2000000
  %11 = icmp sgt i64 %7, %10
  br i1 %11, label %21, label %12

12:
  %13 = icmp sgt i64 %7, 10000
  br i1 %13, label %14, label %16

14:
  %15 = tail call i32 @sched_yield()
  br label %16

16:
  %17 = tail call fastcc i64 @threads.own_now()
  %18 = sub nsw i64 %17, %2
  %19 = load atomic i64, ptr %3 seq_cst, align 8
  %20 = icmp eq i64 %19, 0
  br i1 %20, label %6, label %21

21:
  %22 = load atomic i64, ptr %3 seq_cst, align 8
  %23 = icmp eq i64 %22, 0
  tail call fastcc void @threads.own_lock(ptr noundef nonnull %0)
  br i1 %23, label %24, label %35

24:
  %25 = load atomic i64, ptr %3 seq_cst, align 8
  %26 = icmp eq i64 %25, 0
  br i1 %26, label %27, label %35

27:
  %28 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 5
  %29 = load i16, ptr %28, align 2
  %30 = icmp eq i16 %29, 0
  br i1 %30, label %31, label %35

31:
  %32 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 4
  store i16 1, ptr %32, align 4
  %33 = getelementptr inbounds %threads.struct.own_worker, ptr %0, i64 0, i32 6
  %34 = tail call i32 @pthread_cond_wait(ptr noundef nonnull %33, ptr noundef nonnull %0)
  store i16 0, ptr %32, align 4
  br label %35

35:
  ret void
}

declare void @own_release_all(ptr noundef, i32 noundef) local_unnamed_addr

declare i32 @pthread_cond_broadcast(ptr noundef) local_unnamed_addr

define internal fastcc i64 @threads.own_now() unnamed_addr nounwind uwtable "plain" {
  %1 = alloca %threads.struct.timespec, align 8
  %2 = call i32 @clock_gettime(i32 noundef 1, ptr noundef nonnull %1)
  %3 = load i64, ptr %1, align 8
  %4 = mul nsw i64 %3, 1000000000
  %5 = getelementptr inbounds %threads.struct.timespec, ptr %1, i64 0, i32 1
  %6 = load i64, ptr %5, align 8
  %7 = add nsw i64 %4, %6
  ret i64 %7
}

declare i32 @pthread_cond_wait(ptr noundef, ptr noundef) local_unnamed_addr

declare i32 @clock_gettime(i32 noundef, ptr noundef) local_unnamed_addr

declare i32 @pthread_mutex_trylock(ptr noundef) local_unnamed_addr

declare i32 @pthread_mutex_lock(ptr noundef) local_unnamed_addr

define internal fastcc void @threads.own_run_task(ptr noundef %0, i32 noundef %1) unnamed_addr nounwind uwtable "plain" {
  %3 = load ptr, ptr %0, align 8
  %4 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 2
  %5 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 1
  %6 = load ptr, ptr %5, align 8
  %7 = tail call i32 %3(i32 noundef %1, ptr noundef nonnull %4, ptr noundef %6)
  %8 = icmp eq i32 %7, 0
  br i1 %8, label %17, label %9

9:
  %10 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 5
  %11 = atomicrmw xchg ptr %10, i32 1 seq_cst, align 4
  %12 = icmp eq i32 %11, 0
  br i1 %12, label %13, label %17

13:
  %14 = getelementptr inbounds %threads.struct.own_job, ptr %0, i64 0, i32 6
  %15 = load ptr, ptr %14, align 8
  %16 = tail call fastcc ptr @threads.own_error()
  tail call void @llvm.memcpy.p0.p0.i64(ptr noundef nonnull align 4 dereferenceable(1024) %15, ptr noundef nonnull align 4 dereferenceable(1024) %16, i64 1024, i1 false)
  br label %17

17:
  ret void
}

define internal fastcc ptr @threads.own_error() unnamed_addr nounwind uwtable "plain" {
  %1 = tail call ptr @own_thread()
  ret ptr %1
}

declare void @llvm.memcpy.p0.p0.i64(ptr noalias nocapture writeonly, ptr noalias nocapture readonly, i64, i1 immarg)

declare i32 @llvm.smin.i32(i32, i32)

declare i32 @llvm.smax.i32(i32, i32)

