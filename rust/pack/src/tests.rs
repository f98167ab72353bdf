use super::*;

#[test]
fn vectors_of_any_width_give_the_same_packing() {
    // Small capacities make many ties; large ones make rounding errors.
    for (seed, capacity) in (0..12).zip([10, 1_000, i32::MAX as u32].into_iter().cycle()) {
        let instance = Instance::random(seed, 90, 1 + seed as usize % 5, capacity);
        let on = |arch| pack_on(arch, &instance, 0.01, seed, &mut || false);
        assert_eq!(on(Arch::new()), on(Arch::Scalar));
    }
}

#[test]
fn a_stop_at_any_moment_leaves_a_valid_packing() {
    let instance = Instance::random(0, 600, 5, 1_000);
    for polls in 0..20 {
        let mut asked = 0;
        let packing = pack(&instance, f64::INFINITY, 0, &mut || {
            asked += 1;
            asked > polls
        });
        assert_eq!(asked, polls + 1);
        assert!(instance.is_packed_by(&packing.assignment));
    }
}

#[test]
fn a_malformed_instance_is_refused() {
    assert!(Instance::new(&[], &[]).is_none());
    assert!(Instance::new(&[1, 1, 1], &[2, 2]).is_none());
    assert!(Instance::new(&[1, 3], &[2, 2]).is_none());
    assert!(Instance::new(&[1], &[1 << 31]).is_none());
}
