// `launch` and `install-plugin` replace this file in the copies that they make.
export default { launched: true, sampling: {}, hidden: [], skills: null }
